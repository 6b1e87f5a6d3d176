"""What a column's name says about it. The first rule that matches decides."""

import re
import unicodedata
from dataclasses import dataclass
from enum import Enum, auto

UNSURE = "unsure"  # stands in for the role when the name suggests none


class Kind(Enum):
    """What a column's name suggests that it holds."""

    UNKNOWN = auto()
    IDENTIFIER = auto()  # not released, unless its values contradict the name
    AGE = auto()
    TIME = auto()  # a date, or a part of one
    POSTCODE = auto()
    PLACE = auto()  # may be smaller than a state
    MEDICAL_CODE = auto()
    LABEL = auto()  # categories, even when spelled as numbers
    AMOUNT = auto()  # numbers or categories


class Clue(Enum):
    """What a column may tell about which person a row belongs to."""

    NONE = auto()
    PERSON = auto()  # an id that is called a person's
    KEY = auto()  # a bare id, which may be a person's or a visit's
    SERIAL = auto()  # any other id
    NATIONAL = auto()
    CONTACT = auto()
    NAME = auto()
    NAME_PART = auto()
    SEX = auto()
    AGE = auto()
    BIRTH = auto()
    OTHER_THING = auto()  # an amount, date, place, diagnosis, doctor or household
    FRACTION = auto()  # its values have decimals, so it is a measurement or a weight


@dataclass(frozen=True)
class Meaning:
    """What a column's name suggests: its kind and its role."""

    kind: Kind
    role: str = UNSURE
    what: str = ""  # for an identifier, the words that say why it is left out


def words(name: str) -> str:
    """`patientID`, `Patient_Id` and `PATIENT ID` are all "patient id". Accents go, and digits stand apart."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|(?<=\d)(?=\D)", " ", plain.replace("#", " no "))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def any_of(listed: str) -> str:
    """A pattern for any of these whole words. `*` stands for more letters, `_` for an optional space."""
    return r"\b(?:" + "|".join(listed.split()).replace("*", r"\w*").replace("_", " ?") + r")\b"


def _only(listed: str) -> str:
    """A pattern for a name that is just one of these words, perhaps with a number after it."""
    return "^" + any_of(listed) + r"(?: \d+)?$"


def _identifier(what: str) -> Meaning:
    return Meaning(Kind.IDENTIFIER, what=what)


_PERSON = any_of(
    "patient(?:en)? pat pt person subject subj member participant respondent customer client employee student user "
    "citizen beneficiary bene individual resident paciente kunden"
).replace(r")\b", ")")
_SERIAL = any_of("id ids no nr num nbr number nummer numero key uuid guid identifier ref reference")
_NATIONAL = any_of(
    "ssn sin nino nhs bsn cpf dni nif pesel aadha* social_security national_(?:id|insurance)* tax_(?:id|no|number)"
)
_RECORD = any_of("mrn medical_record* uhid")
_NOT_A_PERSON = any_of(
    "city town county state country region district hospital facility clinic ward department dept school drug "
    "medication medicine disease diagnosis condition procedure test product plan job race language"
)
_CLASSIFIER = any_of("type source status disposition category class group level race gender sex specialty speciality")

# Candidates for the column that names the person, the surest first.
PERSON_IDS = (
    rf"^(?:\w+ )?{_PERSON} ?(?:id|no|nr|num|nbr|number|nummer|key|uuid|guid|identifier|code|ref)$"
    rf"|^(?:id|no|numero) (?:de |du )?{_PERSON}$|{_RECORD}|^(?:pid|usubjid)$",
    rf"^{_PERSON}$",
    rf"^{_NATIONAL}(?: {_SERIAL})?$",
    _only("id uid uuid guid identifier record_id"),  # may be a person's or a visit's
)
SERIAL_NUMBER = _identifier("an id or serial number")
COORDINATES = _identifier("coordinates")
NAMES = _identifier("a name"), _identifier("the name or id of someone else")

_RULES = (
    (f"{_NATIONAL}|{any_of('passport* drivers* licen[cs]e*')}", _identifier("a national id or document number")),
    (
        any_of("*phone* tel telefon* mobile fax cell_no contact *email* e_mail mail url website ip imei mac_address"),
        _identifier("a way to reach a person"),
    ),
    (
        any_of("*address* addr* street strasse adresse direccion domicilio house_(?:no|number) apt apartment"),
        _identifier("an address"),
    ),
    (
        any_of("lat lon lng latitude longitude coord* gps geohash easting northing") + "|^long$",
        COORDINATES,
    ),
    (
        any_of("note notes comment* remark* narrative memo free_text bemerkung* commentaire*") + "|^text$",
        _identifier("free text"),
    ),
    (
        rf"^(?!.*{_NOT_A_PERSON}).*{any_of('*name *names nom prenom nombre(?!_d) apellido* initials alias')}"
        rf"|{_only('first middle last given family maiden prefix suffix mother father spouse guardian next_of_kin')}",
        NAMES[0],
    ),
    (
        _only("doctor physician surgeon nurse clinician provider practitioner gp attending employer arzt medecin"),
        NAMES[1],
    ),
    (
        any_of("password token secret fingerprint photo* signature iban npi vin plate serial"),
        _identifier("an identifier"),
    ),
    (any_of("*zip *zip_code* zip_cd zcta post_code postal* plz pin_code"), Meaning(Kind.POSTCODE, "quasi")),
    ("^value as number$", Meaning(Kind.AMOUNT, "sensitive")),  # OMOP's result of a measurement
    (rf"{_CLASSIFIER} (?:id|no|key)$", Meaning(Kind.LABEL)),
    (
        rf"{_RECORD}|{any_of('id uuid guid')}|(?<!education )(?<!yes )(?<!yes or ){_SERIAL}(?: \d+)?$"
        rf"|{_only('encounter account unnamed index row')}|{PERSON_IDS[0]}|{PERSON_IDS[1]}",
        SERIAL_NUMBER,
    ),
    (any_of("birth_weight births gestation*"), Meaning(Kind.AMOUNT, "sensitive")),
    (any_of("age ages age_(?:group|band|years)* alter edad eta idade leeftijd"), Meaning(Kind.AGE, "quasi")),
    (
        rf"^(?!.*\bper\b).*{any_of('date *[^ipn]date *datum fecha dod year month week day weekday quarter timestamp')}"
        rf"|{_only('start stop end admitted discharged')}",
        Meaning(Kind.TIME, "quasi"),
    ),
    (
        any_of(
            "city town village county district borough municipality precinct tract fips neighbo* area region province "
            "*place location ward hospital_name facility clinic site ort wohnort geburtsort stadt ville ciudad"
        )
        + "|^hospital$",
        Meaning(Kind.PLACE, "quasi"),
    ),
    (
        any_of(
            "sex gender geschlecht sexe sexo race ethnic* marital* relationship occupation job* profession beruf "
            "work_class employment working *education* degree language veteran country* nationality citizenship state"
        )
        + "|^(?:is )?(?:fe)?male$",
        Meaning(Kind.LABEL, "quasi"),
    ),
    (any_of("*birth* born dob yob geburt* naissance nacimiento"), Meaning(Kind.TIME, "quasi")),
    (
        any_of("children household_size height weight length_of_stay los time_in_hospital"),
        Meaning(Kind.AMOUNT, "quasi"),
    ),
    (
        rf"^(?!.*{any_of('num number count n')}).*{any_of('icd* diag* dx snomed cpt drg procedure')}",
        Meaning(Kind.MEDICAL_CODE, "sensitive"),
    ),
    (
        any_of(
            "disease* illness condition disorder disab* krankheit maladie enfermedad medication drug treatment hiv "
            "cancer diabet* mental pregnan* abortion contracept* religio* orientation politic* union criminal "
            "conviction* offen[cs]e reason* outcome readmi* mortality died deceased smok* alcohol"
        ),
        Meaning(Kind.LABEL, "sensitive"),
    ),
    (
        any_of("*income salary wage* earning* debt balance gehalt einkommen salaire revenu *result bmi glucose"),
        Meaning(Kind.AMOUNT, "sensitive"),
    ),
    (any_of("*code cd description") + f"|{_CLASSIFIER}", Meaning(Kind.LABEL)),
    (
        any_of(
            "cost* charge* expense* price amount fee* bill* payment coverage gain loss total hours days length stay "
            "duration count num number score dose pressure cholesterol temperature rate"
        ),
        Meaning(Kind.AMOUNT),
    ),
)
_OWN = rf"^(?:{_PERSON} ?)?"  # allows "patient" before a name, but not "doctor" or "mother"
_CLUES = (
    *zip(PERSON_IDS, (Clue.PERSON, Clue.PERSON, Clue.NATIONAL, Clue.KEY), strict=True),
    (rf"{_OWN}(?:e ?mail(?: address)?|(?:mobile |cell |tele)?phone(?: no| number)?|mobile)$", Clue.CONTACT),
    (rf"{_OWN}(?:full ?|user ?)?name$|^(?:nom|nombre)$", Clue.NAME),
    (rf"{_OWN}(?:(?:first|last|given|family) ?(?:name)?|(?:sur|fore|vor|nach)name|prenom|apellidos?)$", Clue.NAME_PART),
    (rf"{_OWN}(?:(?:sex|gender|geschlecht|sexe|sexo)\b|(?:is )?(?:fe)?male$)", Clue.SEX),
    (rf"{_OWN}(?:dob|yob|born|(?:date|year) of birth|birth ?(?:date|day|year)\w*|geburts(?:datum|jahr))\b", Clue.BIRTH),
    (rf"{_OWN}(?:age|alter|edad|eta|idade|leeftijd)\b", Clue.AGE),
    (
        any_of(
            "doctor physician surgeon nurse provider employer payer organi[sz]ation household family product drug "
            "hospital_(?:id|key) (?:facility|clinic|site|ward|department|school)_(?:id|key) concept_id"
        ),
        Clue.OTHER_THING,
    ),
)


_CLINICAL_TABLES = {"conditions": "diagnosis", "diagnoses": "diagnosis", "procedures": "procedure"}


def clue_of(name: str) -> Clue:
    spoken, meaning = words(name), meaning_of(name)
    if clue := next((clue for pattern, clue in _CLUES if re.search(pattern, spoken)), None):
        return clue
    if meaning.kind is Kind.IDENTIFIER:
        return Clue.SERIAL if meaning is SERIAL_NUMBER else Clue.NONE
    return Clue.NONE if meaning.kind in (Kind.UNKNOWN, Kind.LABEL) else Clue.OTHER_THING


def meaning_of(name: str) -> Meaning:
    spoken = words(name)
    if concept := re.fullmatch("(.+) concept id", spoken):  # OMOP's code for a sex, a diagnosis or a drug
        return Meaning(Kind.LABEL, meaning_of(concept[1]).role)
    return next((meaning for pattern, meaning in _RULES if re.search(pattern, spoken)), Meaning(Kind.UNKNOWN))


def in_table(name: str, table: str) -> str:
    """A column's name in full: the `code` of a table of conditions is a diagnosis code."""
    if words(name) in ("code", "description") and words(table) in _CLINICAL_TABLES:
        return f"{_CLINICAL_TABLES[words(table)]} {name}"
    return name


def id_candidates(names: list[str]) -> list[str]:
    """The columns whose names suggest that they tell people apart, the surest first."""
    return list(dict.fromkeys(name for pattern in PERSON_IDS for name in names if re.search(pattern, words(name))))
