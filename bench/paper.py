"""Tables 3 to 6 and Figures 8 to 10 of Majeed and Hwang (2023), on Adult with CTGAN. Writes docs/paper.md."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import anonlib
from anonlib.attacks import AttackOptions, Auditor, generators, rules, uniqueness
from anonlib.attacks.attacker import on_individuals
from anonlib.attacks.attacker.context import AttackContext
from anonlib.attacks.report.words import percent
from anonlib.attacks.tables.codes import share
from anonlib.attacks.tables.population import Population, read_population
from anonlib.attacks.tables.published import read_published
from anonlib.attacks.tables.release import ParsedRelease, read_release
from anonlib.encoding import encode
from anonlib.io.readers import block_of, read_table
from anonlib.policy import Policy
from bench.harness import ROOT, SHARED

ADULT = SHARED / "data/adult/adult.csv"
MODEL = ROOT / ".cache/paper/adult-ctgan.npz"
DOCS = ROOT / "docs"
RANGES = {"age": [17, 90], "fnlwgt": [0, 1_500_000], "education-num": [1, 16], "hours-per-week": [1, 99]}
RANGES |= {"capital-gain": [0, 99_999], "capital-loss": [0, 4356]}
CATEGORIES = ("sex", "race", "marital-status", "education", "native-country", "workclass", "occupation")
USA, LOW, HIGH = {"native-country": "United-States"}, {"income": "<=50K"}, {"income": ">50K"}

# What the paper prints.
TABLE_3 = {
    "Super major": ("85.42%", ["White"], ["United-States"]),
    "Major": ("9.59%", ["Black"], ["Mexico", "Philippines", "Germany", "Canada", "India"]),
}
TABLE_4 = [
    ({"age": "20", "hours-per-week": ">=40", "race": "White", **USA}, LOW),
    ({"age": "40..50", "occupation": "Prof-specialty", "marital-status": "Married-civ-spouse"}, HIGH),
    ({"marital-status": "Widowed", "sex": "Female", "age": "50", "occupation": "Sales"}, LOW),
    ({"sex": "Male", "native-country": "China", **HIGH}, {"age": "<=50"}),
    ({"education": "Doctorate", "race": "White", "sex": "Female", "workclass": "Private"}, HIGH),
]
TABLE_5 = [
    (USA, HIGH, "2,912", "12.33%"),
    ({"race": "White"}, LOW, "6,355", "27.24%"),
    ({"education": "Doctorate", "native-country": "China"}, HIGH, "340", "5.99%"),
    ({"sex": "Male", "hours-per-week": ">40"}, HIGH, "1,088", "46.42%"),
    ({"occupation": "Exec-managerial", **USA, "race": "White"}, HIGH, "998", "43.60%"),
    ({"age": ">50", "marital-status": "Divorced", "race": "Black"}, LOW, "328", "2.06%"),
]
TABLE_6 = {2: (5000, 76.80), 4: (2500, 70.71), 6: (900, 67.61), 8: (764, 59.87), 10: (602, 56.76)}
TABLE_6 |= {12: (543, 51.12), 14: (488, 47.03), 16: (409, 40.23), 18: (392, 35.09), 20: (242, 30.71)}
K = 10  # for the results that the paper gives without a k


def main() -> None:
    if not ADULT.exists():
        sys.exit("This needs the Adult data in ../shared.")
    real = pd.read_csv(ADULT)
    synthetic, policy = _synthetic(real), _policy(real)
    population = read_population(policy, real, None, recipient="controlled")  # the paper's attacker
    auditor = Auditor(population, AttackOptions(synthetic=synthetic, targets=5000), print)
    contexts = {}
    for k in TABLE_6:
        print(f"k = {k}", flush=True)
        release = anonlib.kanon(real, policy, k, method="paper")
        contexts[k] = auditor.context(read_release(read_published(release, policy), population))
    on_synthetic = replace(contexts[K], release=ParsedRelease.exact(population, contexts[K].background.table))
    partitions = {k: on_individuals.reidentification_details(context) for k, context in contexts.items()}
    (DOCS / "paper").mkdir(exist_ok=True)
    _figure_10(partitions)
    page = Template(Path(__file__).with_suffix(".md").read_text()).substitute(
        table_3=_table_3(real, synthetic),
        table_4=_table_4(contexts[K]),
        table_5=_table_5(contexts[K]),
        table_6=_table_6(contexts),
        **_figure_8(real, synthetic),
        **_figure_9(contexts[K], on_synthetic),
        auc=_uniqueness_auc(population),
        incomplete=f"{(real == '?').any(axis=1).sum():,}",
    )
    (DOCS / "paper.md").write_text(page)


def _synthetic(real: pd.DataFrame) -> pd.DataFrame:
    """As many rows as Adult has, from CTGAN trained on all its rows and columns. The model is kept for the next run."""
    domains = {
        name: {"range": RANGES[name]} if name in RANGES else {"values": sorted(set(real[name]))} for name in real
    }
    policy = Policy.load({"version": 1, "columns": {name: {"role": "quasi", **domains[name]} for name in real}})
    if not MODEL.exists():
        block = block_of(read_table([real], policy.input))
        codes = np.column_stack([encode(block, column) for column in policy.columns])
        MODEL.parent.mkdir(parents=True, exist_ok=True)
        generators.save(
            generators.train("ctgan", codes, policy.columns, np.random.default_rng(0), progress=print), MODEL
        )
    codes = generators.load(MODEL, policy.columns).sample(len(real), np.random.default_rng(0))
    return pd.DataFrame(
        {c.name: c.domain.decode(codes[:, i]).to_pandas() for i, c in enumerate(policy.columns) if c.domain}
    )


def _policy(real: pd.DataFrame) -> Policy:
    columns: dict[str, dict[str, object]] = {"age": {"role": "quasi", "range": RANGES["age"]}}
    for name in CATEGORIES:
        columns[name] = {"role": "quasi", "hierarchy": str(SHARED / f"data/adult-arx/adult_hierarchy_{name}.csv")}
    columns["hours-per-week"] = {"role": "other", "range": RANGES["hours-per-week"]}
    columns["income"] = {"role": "sensitive", "values": sorted(set(real.income))}
    return Policy.load({"version": 1, "input": {"missing": ["?"]}, "columns": columns})


def _markdown(header: str, rows: Iterable[Sequence[object]]) -> str:
    lines = [header.split("|"), ["---"] * len(header.split("|")), *rows]
    return "\n".join(
        f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else str(cell) for cell in line)} |" for line in lines
    )


def _rules(table: Sequence[tuple], context: AttackContext) -> dict[str, rules.Rule]:
    """The rules of a table, by their wording."""
    loaded = rules.load_rules(
        {"version": 1, "rule": [{"if": row[0], "then": row[1]} for row in table]}, context.population
    )
    return {f"`{', '.join(c.text for c in rule.known)}` → `{rule.inferred.text}`": rule for rule in loaded}


def _table_3(real: pd.DataFrame, synthetic: pd.DataFrame) -> str:
    rows = [
        (status, ", ".join(values), printed, *(f"{table[name].isin(values).mean():.2%}" for table in (real, synthetic)))
        for status, (paper, *groups) in TABLE_3.items()
        for name, values, printed in zip(("race", "native-country"), groups, (paper, ""), strict=True)
    ]
    return _markdown("Status|Values|Paper|Share of people|Share in the synthetic table", rows)


def _counts(rule: rules.Rule, context: AttackContext) -> list[tuple[int, int]]:
    return [
        rule.count(table) for table in (context.population.original.rows, context.background.table, context.rebuilt)
    ]


def _table_4(context: AttackContext) -> str:
    rows = [
        (case, text, *(f"{hits}/{total}" for hits, total in _counts(rule, context)))
        for case, (text, rule) in enumerate(_rules(TABLE_4, context).items(), 1)
    ]
    return _markdown(f"Case|Known → inferred|Adult|Synthetic|Rebuilt from k = {K}", rows)


def _table_5(context: AttackContext) -> str:
    records, rows = context.population.original.rows, []
    for (text, rule), printed in zip(_rules(TABLE_5, context).items(), TABLE_5, strict=True):
        (real, _), (synthetic, _), _ = _counts(rule, context)
        theirs = context.recovered[rule.applies(records) & rule.inferred.holds(records)]
        rows.append((text, real, printed[2], abs(real - synthetic), printed[3], percent(share(theirs))))
    return _markdown("Rule|People|Difference: paper|ours|Reconstructed: paper|ours", rows)


def _table_6(contexts: dict[int, AttackContext]) -> str:
    rows = []
    for k, (classes, predicted) in TABLE_6.items():
        (ours,) = on_individuals.prediction_details(contexts[k])["columns"]
        figures = ours["zero_diverse_classes"], ours["classes"], f"{predicted:.2f}%", percent(ours["coverage"])
        rows.append((k, classes, *figures, percent(ours["accuracy"])))
    return _markdown("k|0-diverse classes: paper|ours|of|Prediction: paper|our coverage|our accuracy", rows)


def _save(figure: Figure, number: int) -> None:
    figure.savefig(DOCS / f"paper/figure-{number}.png", dpi=90)


def _figure_8(real: pd.DataFrame, synthetic: pd.DataFrame) -> dict[str, str]:
    figure = Figure((9, 4), layout="constrained")
    axes, gaps = figure.subplots(), {}
    for name in ("income", "occupation"):
        ours = real[name].value_counts(normalize=True)
        theirs = synthetic[name].value_counts(normalize=True).reindex(ours.index, fill_value=0)
        gaps[f"{name}_gap"] = percent((ours - theirs).abs().sum() / 2)
    axes.plot(100 * ours, "ko-", label="Adult")
    axes.plot(100 * theirs, "s-", label="CTGAN")
    axes.set_xticks(range(len(ours)), ours.index, rotation=35, ha="right")
    axes.set(ylabel="% of rows", ylim=0)
    axes.legend()
    _save(figure, 8)
    return gaps


def _figure_9(context: AttackContext, on_synthetic: AttackContext) -> dict[str, str]:
    figure = Figure((9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    counts = np.array([_counts(rule, context) for rule in _rules(TABLE_4, context).values()])
    for i, label in enumerate(("Adult", "CTGAN")):
        left.bar(
            np.arange(1, 6) + 0.4 * i - 0.2,
            counts[:, i, 0] / np.maximum(counts[:, i, 1], 1),
            0.4,
            label=label,
            color=("k", "C0")[i],
        )
    means = {}
    for name, label, attacked, style in (
        ("release", f"release, k = {K}", context, "ko-"),
        ("synthetic", "CTGAN", on_synthetic, "s-"),
    ):
        linking = on_individuals.inference_details(attacked)["linking"]
        right.plot([f"{row['exposed']:.0%}" for row in linking], [row["d_risk"] for row in linking], style, label=label)
        means[f"linking_{name}"] = percent(linking[-1]["d_risk"])
    left.set(title="Background knowledge", xlabel="case of Table 4", ylabel="D_risk", ylim=(0, 1.2))
    right.set(title="Linking", xlabel="people exposed")
    left.legend(ncols=2)
    right.legend(ncols=2)
    _save(figure, 9)
    return means


def _figure_10(details: dict[int, dict]) -> None:
    figure = Figure((9, 3.2), layout="constrained")
    for axes, name in zip(
        figure.subplots(1, 3, sharey=True), ("incomplete", "non_violating", "privacy_violating"), strict=True
    ):
        parts = [found["partitions"][name] for found in details.values()]
        axes.plot(list(details), [part["success"] for part in parts], "o-", label="people in the release")
        axes.plot(list(details), [part["baseline"] for part in parts], "k--", label="baseline")
        axes.set(title=f"{name.replace('_', '-')} ({parts[0]['people']:.0%})", xlabel="k", xticks=list(details)[::2])
    figure.axes[0].set(ylabel="re-identified", ylim=0)
    figure.axes[0].legend()
    _save(figure, 10)


def _uniqueness_auc(population: Population) -> str:
    """How well a model of a 1% sample tells which of the other people are unique, over ten samples."""
    records, columns, areas = population.original.records[:, population.quasi], population.pick(population.quasi), []
    for rng in np.random.default_rng(0).spawn(10):
        sample, rest = np.split(rng.permutation(len(records)), [len(records) // 100])
        scores = uniqueness.fit(records[sample], columns, rng).uniqueness(records[rest], len(records))
        areas.append(uniqueness.auc(scores, population.twins[rest] == 0) or 0.5)
    return f"{np.mean(areas):.2f}"


if __name__ == "__main__":
    main()
