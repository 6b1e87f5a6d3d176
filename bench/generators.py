"""The attacker's generators and the uniqueness model on Adult, beside stock CTGAN.

Leaves the fact `ctgan_seconds`, stock CTGAN's time for 100 epochs, for the audit's benchmark. Below full scale it
trains for fewer epochs, and the fact is extrapolated.
"""

import json
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from anonlib.attacks import generators, uniqueness
from anonlib.attacks.utility import metrics
from anonlib.encoding import encode
from anonlib.io.readers import block_of
from anonlib.policy import Column, Policy
from bench.harness import PYTHON, ROOT, SHARED, Bench

ADULT = SHARED / "data/adult/adult.csv"
TRAINING_ROWS = 26_048  # four fifths
QUASI = ("age", "sex", "workclass", "relationship", "marital-status", "race")


def adult() -> tuple[np.ndarray, tuple[Column, ...]]:
    """All 15 columns as codes, over the values that occur."""
    frame = pd.read_csv(ADULT)
    domains = {
        name: {"values": sorted(set(cells))} if cells.dtype != int else {"range": [int(cells.min()), int(cells.max())]}
        for name, cells in frame.items()
    }
    entries = {name: {"role": "quasi", **domain} for name, domain in domains.items()}
    columns = Policy.load({"version": 1, "columns": entries}).columns
    return _codes(frame, columns), columns


def uniqueness_auc(codes: np.ndarray, columns: Sequence[Column], share: float, samples: int) -> float:
    """The mean over random samples, each scored on the people outside it."""
    kept = [i for i, column in enumerate(columns) if column.name in QUASI]
    codes, areas = codes[:, kept], []
    truth = uniqueness.is_unique(codes)
    for rng in map(np.random.default_rng, range(samples)):
        sample, rest = np.split(rng.permutation(len(codes)), [round(share * len(codes))])
        model = uniqueness.fit(codes[sample], [columns[i] for i in kept], rng)
        areas.append(uniqueness.auc(model.uniqueness(codes[rest], len(codes)), truth[rest]) or 0.0)
    return float(np.mean(areas))


def run(bench: Bench) -> None:
    codes, columns = adult()
    for share, target in ((0.01, 0.94), (0.1, None)):
        area = uniqueness_auc(codes, columns, share, samples=10)
        goal, met = (f"{target}", area >= target) if target else ("", None)
        bench.report(f"Uniqueness from {share:.0%} of Adult, AUC (mean of 10)", f"{area:.3f}", "", goal, met)

    rng = np.random.default_rng(0)
    train, test = np.split(rng.permutation(len(codes)), [TRAINING_ROWS])
    real = codes[train]
    import_module("sklearn.tree")  # neither side's time includes its imports
    start = time.perf_counter()
    ours = generators.train("cart", real, columns, rng).sample(len(real), rng)
    seconds = time.perf_counter() - start
    epochs = max(2, round(generators.EPOCHS * min(1, bench.scale)))
    stock, stock_seconds = _stock_ctgan(bench, train, epochs)
    bench.facts["ctgan_seconds"] = stock_seconds
    how = "" if epochs == generators.EPOCHS else f" (extrapolated from {epochs})"
    bench.compare("Default generator on Adult, train and sample", seconds, f"ctgan, 100 epochs{how}", stock_seconds)

    theirs, peer = _codes(stock, columns), f"ctgan, {epochs} epochs"
    near, far = (metrics.distances(real, rows, columns).two_way for rows in (ours, theirs))
    bench.report("Default generator, 2-way TVD", f"{near:.4f}", f"{peer}: {far:.3f}", "0.02", near <= 0.02)
    areas = [
        metrics.model_scores(rows, codes[test], columns, len(columns) - 1, rng).auc for rows in (ours, theirs, real)
    ]
    work = f"Default generator, AUC of an income model (real rows: {areas[2]:.3f})"
    bench.report(work, f"{areas[0]:.3f}", f"{peer}: {areas[1]:.3f}")
    seen = set(map(tuple, real))
    copied = [np.mean([tuple(row) in seen for row in rows]) for rows in (ours, theirs)]
    bench.report("Default generator, rows equal to a real one", f"{copied[0]:.1%}", f"{peer}: {copied[1]:.1%}")


def _codes(frame: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    block = block_of(pa.Table.from_pandas(frame))
    return np.column_stack([encode(block, column).astype(np.int64) for column in columns])


def _stock_ctgan(bench: Bench, rows: np.ndarray, epochs: int) -> tuple[pd.DataFrame, float]:
    """Its sample, and its seconds for 100 epochs. It is the package of our own extra, so it needs no environment."""
    given, made = Path(bench.work, "train.csv"), Path(bench.work, "ctgan.csv")
    pd.read_csv(ADULT).iloc[rows].to_csv(given, index=False)
    print(f"Training stock CTGAN for {epochs} epochs.", file=sys.stderr)
    times = json.loads(bench.time(PYTHON, ROOT / "bench/peers/stock_ctgan.py", given, made, epochs).stdout)
    return pd.read_csv(made), times["preparing"] + times["training"] * generators.EPOCHS / epochs
