"""Private synthetic tables of costs, dates and codes: what they keep true, and whether pooled intervals cover."""

import json
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import tomlkit

import anonlib
from bench.harness import PYTHON, ROOT, SHARED, SPSV, Bench
from bench.synth import ONE_THREAD

TABLES, DIABETES = SHARED / "data/tables", SHARED / "data/diabetes130"
RUNS, COPIES = 5, 10
PREGNANCY = r"6[3-7]\d"  # in ICD-9
SURVEY_COLUMNS = [
    "Gender",
    "Age",
    "Race1",
    "Education",
    "MaritalStatus",
    "Poverty",
    "BMI",
    "BPSysAve",
    "HealthGen",
    "Diabetes",
]
STAY_COLUMNS = ["race", "gender", "age", "time_in_hospital", "diag_1", "diag_2", "readmitted"]

Document = dict[str, Any]


def run(bench: Bench) -> None:
    with warnings.catch_warnings(action="ignore"):
        for part in (costs, orders, codes, survey, intervals, beside_aim):
            part(bench)


def costs(bench: Bench) -> None:
    table = pd.read_csv(TABLES / "rand-costs.csv.gz")
    drafted, public, real = _draft(table), _draft(table), table["med"].mean()
    public["columns"]["med"] = {"role": "sensitive", "range": [0, 50_000], "step": 0.01}
    for domain, policy in (("under the draft", drafted), ("with the public range [0, 50000]", public)):
        means = [anonlib.synth(table, policy, epsilon=1)["med"].mean() for _ in range(11)]
        error = median(abs(one / real - 1) for one in means)
        figures = f"{median(means):.0f}; {error:.0%}"
        work = f"Mean cost in rand-costs {domain}: median; median error"
        bench.report(work, figures, f"real: {real:.0f}", "25%", error <= 0.25)


def orders(bench: Bench) -> None:
    random, rows = np.random.default_rng(0), 30_000
    admitted = np.datetime64("2021-01-01") + random.integers(1095, size=rows)
    stays = _people(random, rows).assign(admitted=admitted, discharged=admitted + random.geometric(0.2, rows))
    _share(bench, "Patients who leave before they arrive", stays, 1, 0.01, lambda made: made.admitted > made.discharged)

    def began_later(made: pd.DataFrame) -> pd.Series:
        return (made.DiabetesAge > made.Age)[made.DiabetesAge.notna()]

    work = "In NHANES at ε = 1000, diabetes that began after the person's age"
    _share(bench, work, TABLES / "nhanes.csv.gz", 1000, 0.02, began_later, runs=2, weight="WTINT2YR")


def codes(bench: Bench) -> None:
    def are_men(made: pd.DataFrame) -> pd.Series:
        return made.gender[made.diag_1.astype(str).str.fullmatch(PREGNANCY)] == "Male"

    # The domains are public, because a list that is chosen privately has these rare codes only as 6*.
    for columns, only in (("7 columns", [*STAY_COLUMNS, "patient_nbr"]), ("all 48 columns", None)):
        work = f"Pregnancy codes that go to men, in {columns} of diabetes130"
        _share(bench, work, DIABETES, 1, 0.05, are_men, runs=11, public_domains=True, only=only)

    random, rows, shares = np.random.default_rng(0), 50_000, 1 / np.arange(1, 41)
    labels = {f"K{10 + code}": f"Ailment {one}" for code, one in enumerate(random.permutation(40))}
    coded = _people(random, rows).assign(code=random.choice([*labels], rows, p=shares / shares.sum()))
    coded["label"] = coded.code.map(labels)

    def is_mislabelled(made: pd.DataFrame) -> pd.Series:
        return made.code.isin(labels) & made.label.isin(labels.values()) & (made.code.map(labels) != made.label)

    _share(bench, "Rows whose code has another code's label", coded, 1, 0.01, is_mislabelled)


def survey(bench: Bench) -> None:
    table = pd.read_csv(TABLES / "nhanes.csv.gz", usecols=[*SURVEY_COLUMNS, "WTINT2YR"])
    answered, policy = table.dropna(subset="Diabetes"), _draft(table, weight="WTINT2YR")
    real = 100 * np.average(answered.Diabetes == "Yes", weights=answered.WTINT2YR)
    made = (anonlib.synth(table, policy, epsilon=1).Diabetes for _ in range(11))
    rates = [100 * (cells[cells.isin(["Yes", "No"])] == "Yes").mean() for cells in made]
    error = median(abs(rate - real) for rate in rates)
    work = "Weighted rate of diabetes in ten columns of NHANES; median error"
    figures = f"{min(rates):.2f}% to {max(rates):.2f}%; {error:.2f} points"
    bench.report(work, figures, f"real: {real:.2f}%", "1 point", error <= 1)


def intervals(bench: Bench) -> None:
    """A logistic model of the outcome on all other columns, pooled over the copies."""
    for name, outcome, target in (("readmission", "readmitted", 0.93), ("adult13", "income", 0.87)):
        policy = tomllib.loads((SHARED / f"policies/{name}.toml").read_text())
        table = pd.read_csv(SHARED / f"data/{name}/train.csv.gz", keep_default_na=False)
        real, held, widths = _logistic(table, table, policy, outcome), [], []
        for _ in range(RUNS):
            made = anonlib.synth(table, policy, epsilon=1, outcome=outcome, copies=COPIES)
            fits = [_logistic(copy, table, policy, outcome) for _, copy in made.groupby("copy")]
            pooled = anonlib.pool([fit.params for fit in fits], [fit.bse**2 for fit in fits])
            held.append(real.params.between(pooled.low, pooled.high).mean())
            widths.append(((pooled.high - pooled.low) / (2 * 1.96 * real.bse)).median())
        work = f"95% intervals that hold the real coefficient in {name}; their width against the real one"
        bench.report(work, f"{mean(held):.1%}; {mean(widths):.1f}x", "", f"{target:.0%}", mean(held) >= target)


def beside_aim(bench: Bench) -> None:
    """Both get the same public domains. AIM takes each value of a range as a category, so the ranges are coarse."""
    dpmm = bench.peer("dpmm", "dpmm==0.1.9")
    costs = pd.read_csv(TABLES / "rand-costs.csv.gz").drop(columns="rownames")
    costs = costs.assign(med=costs.med / 100, lpi=costs.lpi * 2, linc=costs.linc * 2, lfam=costs.lfam * 4).round()
    stays = pd.concat(pd.read_csv(part, dtype={"diag_1": str, "diag_2": str}) for part in sorted(DIABETES.iterdir()))
    stays = stays.drop_duplicates("patient_nbr")[STAY_COLUMNS]
    measures: dict[str, Callable[[pd.DataFrame], str]] = {
        "rand-costs": lambda rows: f"mean cost {100 * rows.med.mean():.0f}",
        "diabetes130": lambda rows: "{:.0%} of pregnancy codes to men".format(
            (rows.gender[rows.diag_1.astype(str).str.fullmatch(PREGNANCY)] == "Male").mean()
        ),
    }
    for (name, measure), table in zip(measures.items(), (costs, stays), strict=True):
        policy, real, made = (bench.work / file for file in ("public.toml", "real.csv", "made.csv"))
        _write_with_public_domains(table, real, policy)
        commands: dict[str, tuple[object, ...]] = {
            "ours": (SPSV, "synth", "--policy", policy, "--epsilon", 1, real, "--output", made),
            "aim": (dpmm, ROOT / "bench/peers/dpmm_aim.py", policy, real, 1, made),
        }
        figures = {}
        for who, command in commands.items():
            seconds = bench.time(*command, env=ONE_THREAD).cpu_seconds
            scores = json.loads(bench.time(PYTHON, SHARED / "tools/score_synth.py", policy, made, real).stdout)
            figures[who] = f"{scores['tvd1']}, {scores['tvd2']}; {measure(pd.read_csv(made))}; {seconds:.1f} s"
        work = f"{name} at ε = 1 (real: {measure(table)}): 1-way, 2-way; CPU time"
        bench.report(work, figures["ours"], f"AIM, capped: {figures['aim']}")


def _draft(table: pd.DataFrame | Path, **options: Any) -> Document:
    return tomllib.loads(anonlib.init(table, **options).text)


def _people(random: np.random.Generator, rows: int) -> pd.DataFrame:
    return pd.DataFrame({"age": random.integers(20, 80, rows), "sex": random.choice(["F", "M"], rows)})


def _share(
    bench: Bench,
    work: str,
    table: pd.DataFrame | Path,
    epsilon: float,
    target: float,
    is_wrong: Callable[[pd.DataFrame], pd.Series],
    runs: int = RUNS,
    **options: Any,
) -> None:
    """Report the share of synthetic rows that are wrong, in a table that is made under its own draft."""
    policy = _draft(table, **options)
    marks = pd.concat(is_wrong(anonlib.synth(table, policy, epsilon=epsilon)) for _ in range(runs))
    figures = f"{marks.mean():.2%} of {len(marks) // runs:,} rows"
    bench.report(work, figures, target=f"{target:.0%}", met=marks.mean() < target)


def _logistic(rows: pd.DataFrame, real: pd.DataFrame, policy: Document, outcome: str) -> Any:
    """A category that under 1% of the real people have joins the commonest, so that every copy can be fitted.

    Adult's unknown occupation does too, since it repeats the unknown workclass and so has no coefficient of its own.
    """
    terms = {}
    for name, entry in policy["columns"].items():
        if "range" in entry:
            terms[name] = rows[name].astype(float)
        elif name != outcome:
            shares = real[name].astype(str).value_counts(normalize=True)
            cells = rows[name].astype(str)
            terms |= {f"{name} {value}": cells == value for value in shares[shares >= 0.01].index[1:]}
    terms.pop("occupation ?", None)
    has_outcome = rows[outcome].astype(str) == policy["columns"][outcome]["values"][-1]
    return sm.Logit(has_outcome, sm.add_constant(pd.DataFrame(terms).astype(float))).fit(
        disp=False, warn_convergence=False
    )


def _write_with_public_domains(table: pd.DataFrame, path: Path, policy: Path) -> None:
    """Every value that occurs counts as public. A diagnosis has the hierarchy of its first characters."""
    numbers = table.select_dtypes("number").columns
    table, columns = table.astype(dict.fromkeys(numbers, int)), {}
    for name, cells in table.items():
        entry: Document = {"range": [0, int(cells.max())]} if name in numbers else {"values": sorted(set(cells))}
        if str(name).startswith("diag"):
            padded = {code: code.split(".")[0].zfill(3) for code in entry["values"]}
            paths = [[code, f"{stem}*", f"{stem[:2]}*", f"{stem[0]}*"] for code, stem in padded.items()]
            entry = {"hierarchy": sorted(paths, key=lambda path: path[1])}
        columns[name] = {"role": "quasi", **entry}
    table.to_csv(path, index=False)
    policy.write_text(tomlkit.dumps({"version": 1, "columns": columns}))
