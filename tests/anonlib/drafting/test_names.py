import pytest

from anonlib.drafting.names import Kind, id_candidates, meaning_of

IDENTIFIERS = """Name; Patient Name; first_name; LASTNAME; Surname; Vorname; Prénom; MAIDEN; Mother's name; username;
    SSN; NHS Number; Aadhaar; Passport No.; DRIVERS; E-Mail; phone2; Telephone; FAX; Home Address; addr_line_1; Straße;
    LAT; Longitude; Clinical notes; Comments; encounter_id; Account #; MRN; claimNumber; Attending; ip;
    Unnamed: 0"""


@pytest.mark.parametrize("name", IDENTIFIERS.split(";"))
def test_identifying_names(name):
    assert meaning_of(name).kind is Kind.IDENTIFIER


@pytest.mark.parametrize(
    ("name", "kind", "role"),
    [
        ("AgeAtDiagnosis", Kind.AGE, "quasi"),
        ("BIRTHDATE", Kind.TIME, "quasi"),
        ("clinic_visit_date", Kind.TIME, "quasi"),
        ("Place of birth", Kind.PLACE, "quasi"),
        ("city_state", Kind.PLACE, "quasi"),
        ("City Name", Kind.PLACE, "quasi"),
        ("Sex at birth", Kind.LABEL, "quasi"),
        ("Zip Code - 3 digits", Kind.POSTCODE, "quasi"),
        ("ICD10", Kind.MEDICAL_CODE, "sensitive"),
        ("Drug name", Kind.LABEL, "sensitive"),
        ("Birth Weight", Kind.AMOUNT, "sensitive"),
        ("salary-class", Kind.AMOUNT, "sensitive"),
        ("admission_type_id", Kind.LABEL, "unsure"),
        ("number_diagnoses", Kind.AMOUNT, "unsure"),
        ("hours-per-week", Kind.AMOUNT, "unsure"),
        ("percentage", Kind.UNKNOWN, "unsure"),
    ],
)
def test_other_names(name, kind, role):
    assert (meaning_of(name).kind, meaning_of(name).role) == (kind, role)


def test_the_person_comes_before_the_visit():
    names = ["Id", "encounter_id", "SSN", "PATIENT", "Patient Disposition", "patientID", "Patient Name"]
    assert id_candidates(names) == ["patientID", "PATIENT", "SSN", "Id"]
