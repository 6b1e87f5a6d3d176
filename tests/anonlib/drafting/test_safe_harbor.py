import datetime
from collections import Counter

import numpy as np
import pytest

import anonlib

EARLIEST = datetime.date.today().year - 90
SEX = ["F", "M"] * 30


@pytest.fixture
def released(init):
    """The cells of one column under the preset alone, or None if it is left out."""

    def run(name, cells):
        drafted = init({"Sex": SEX, name: cells}, preset="safe-harbor", no_noise=True)
        return Counter(map(str, drafted.release()[name])) if name in drafted.columns else None

    return run


def test_zip_codes_keep_three_digits_except_in_small_areas(released):
    cells = ["02155", "02139-4307", "03601", "36901", "89301"] * 12
    assert released("ZIP", cells) == {"021": 24, "000": 36}
    assert released("ZIP", ["20201", "75301", "77299", "00000"] * 15) == {"000": 60}  # nobody, or few, in 2020
    assert released("ZIP", ["06320"] + ["10001"] * 59) == {"063": 1, "100": 59}
    assert released("ZIP", ["021", "036"] * 30) == {"021": 30, "000": 30}


def test_zip_codes_without_their_zeros_are_left_out(released):
    assert released("ZIP", ["10001"] * 50 + ["3601"] * 10) is None
    with pytest.raises(anonlib.Question, match="line 61.*ZIP codes"):
        released("ZIP", ["10001"] * 59 + ["3601"])
    assert released("Postcode", ["LS1 4AP", "M1 1AE"] * 30) is None


def test_dates_keep_the_year_and_no_year_shows_an_age_over_89(released):
    cells = ["1901-05-06", f"{EARLIEST}-12-31", f"{EARLIEST + 1}-01-01", "2001-02-03T10:00:00Z"] * 15
    expected = {f"<={EARLIEST}": 30, str(EARLIEST + 1): 15, "2001": 15}
    assert released("DOB", cells) == expected
    assert released("diagnosed", cells) == expected
    assert released("x", [cell[:10].replace("-", "") for cell in cells]) == expected
    assert released("birth_year", [cell[:4] for cell in cells]) == expected


def test_ages_over_89_are_one_category(released):
    assert released("Age", [5, 89, 90, 103] * 15) == {"5": 15, "89": 15, "90": 30}
    assert released("Age", ["80-89", "90-99", "100+"] * 20) == {"80-89": 20, "Other": 40}
    assert released("Age", [88, 91, 95, "old"] * 15) == {"88": 15, "Other": 45}


@pytest.mark.parametrize(
    ("name", "pair"),
    [
        ("County", ["Essex", "Kent"]),
        ("Birth month", [1, 2]),
        ("Age in days", [3, 9]),
        ("Status", ["2020-03", "2020-04"]),
        ("Status", ["Mar 2020", "Q1 2020"]),
        ("Status", ["June", "July"]),
        ("x", ["a", "b"]),
        ("countycode", ["36061", "36047"]),
        ("Census block group", ["360610031001", "360470021003"]),
        ("Insurance code", ["36061", "36047"]),
        ("Neighbourhood type", ["Soho", "Harlem"]),
        ("Room class", ["4A", "7B"]),
        ("Deprivation score of tract", [12.5, 40.1]),
        ("Days since birth", [33_000, 12_000]),
        ("Age", [33_000, 12_000]),
        ("Admission type", ["Jan", "Feb"]),
    ],
)
def test_other_places_and_parts_of_dates_are_left_out(released, name, pair):
    assert released(name, pair * 30) is None


@pytest.mark.parametrize(
    ("bands", "shown"),
    [
        (["65-74", "75-84", "85-94", "95+"], ["65-74", "75-84", "Other", "Other"]),
        (["[70-80)", "[80-90)", "[90-100)", "[100-110)"], ["[70-80)", "[80-90)", "Other", "Other"]),
        (["61 to 70", "71 to 80", "81 to 90", "over 90"], ["61 to 70", "71 to 80", "Other", "Other"]),
        (["0 to 17", "18-29 years", "30 to 69", "70 or Older"], ["0 to 17", "18-29 years", "30 to 69", "70 or Older"]),
        (["under 5", "5-84", "85+", "centenarian"], ["under 5", "5-84", "Other", "Other"]),
    ],
)
def test_no_band_tells_ages_over_89_apart(released, bands, shown):
    assert released("Age group", bands * 15) == Counter(shown * 15)


@pytest.mark.parametrize("name", ["Race", "Primary diagnosis code", "Insurance type", "Length of stay", "Readmitted"])
def test_what_is_recognised_is_released(released, name):
    assert released(name, ["1", "2"] * 30) == {"1": 30, "2": 30}


def test_a_zip_code_is_known_inside_a_longer_name(released):
    assert released("Homezipcode", ["03601", "10001"] * 30) == {"000": 30, "100": 30}


def test_noise_does_not_admit_what_is_not_recognised(init):
    assert list(init({"Sex": SEX, "countycode": ["36061", "36047"] * 30}, preset="safe-harbor").columns) == ["Sex"]


def test_no_lone_year_is_moved_without_saying_so(released):
    cells = ["2015-03-04", "2016-05-06"] * 29 + ["1970-07-08", "9999-12-31"]
    assert released("Admitted", cells) == {"2015": 29, "2016": 29, "1970": 1, f">={EARLIEST + 100}": 1}


def test_the_draft_keeps_its_noise_and_says_what_it_cannot_check(init):
    drafted = init({"Age": range(40, 100), "ZIP": ["02155"] * 60}, preset="safe-harbor")
    noise = {"epsilon": 1, "mechanism": "optimal"}
    assert drafted.columns["Age"] == {"role": "quasi", "range": [0, 90], "blank": True, **noise}
    for text in (drafted.text.replace("\n#", ""), drafted.summary):
        assert "cannot check" in text and "actual knowledge" in text and "not covered by epsilon: ZIP" in text


@pytest.mark.parametrize(
    "column",
    [
        {"Age": [88, 95, 101] * 20},
        {"Age": ["80-89", "90-99", "100+"] * 20},
        {"Age": [*range(30, 80), *["95+"] * 10]},
        {"Birth year": range(1920, 1980)},
        {"ZIP": ["03601", "10001"] * 30},
    ],
)
def test_no_private_command_may_replace_a_domain_that_enforces_a_rule(init, column):
    assert "REPLACE" not in init({"Sex": SEX, **column}, preset="safe-harbor").columns[next(iter(column))]


def kept(init, **columns):
    drafted = init(columns, preset="safe-harbor", no_noise=True, no_id=True)
    return drafted.release()


@pytest.mark.parametrize("name", ["Insurance number 1", "Admission days", "Total cost", "Score", "x"])
def test_no_id_or_date_hides_under_a_name(init, name):
    rng = np.random.default_rng(0)
    hidden = [
        rng.integers(10**8, 10**9, 1000),
        rng.permutation(1000) + 1,
        rng.integers(22_600, 23_300, 1000),  # days in SAS
        rng.integers(1, 13, 1000) + 202_400,
        rng.integers(1, 13, 1000),
        rng.integers(1, 366, 1000),
    ]
    for numbers in hidden:
        assert list(kept(init, Sex=rng.choice(["F", "M"], 1000), **{name: numbers})) == ["Sex"]


def test_a_studys_outcomes_and_measurements_stay(init):
    rng = np.random.default_rng(0)
    table = {
        "male": rng.integers(2, size=1000),
        "status": rng.integers(3, size=1000),
        "mgus": rng.integers(2, size=1000),
        "chapter": rng.choice(["Circulatory", "Neoplasms", "Nervous"], 1000),
        "creat": rng.lognormal(0, 0.4, 1000).round(1),
        "Income": rng.integers(20_000, 90_000, 1000),
    }
    doubtful = {"wiek": rng.normal(70, 10, 1000).round(), "seen": rng.choice(["Salem", "Cancer Center"], 1000)}
    release = kept(init, **table, **doubtful)
    assert list(release) == list(table)
    assert (release["Income"] % 100 == 0).all() and release["Income"].mean() == pytest.approx(55_000, rel=0.03)


def test_rare_diagnoses_stay_unless_they_may_be_one_persons_story(init):
    names = ["Flu"] * 56 + ["Breast cancer"] * 3 + ["Fell off the town clock"]
    release = kept(init, Diagnosis=names, ICD=["J11.1"] * 56 + ["C50.9"] * 3 + ["W13.8"])
    assert Counter(release["Diagnosis"]) == {"Flu": 56, "Breast cancer": 3, "Other": 1}
    assert Counter(release["ICD"]) == {"J11.1": 56, "C50.9": 3, "W13.8": 1}
