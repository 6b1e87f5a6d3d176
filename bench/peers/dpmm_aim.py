"""dpmm's AIM on a policy's domains: dpmm_aim.py POLICY TABLE EPSILON OUT.csv

It is capped so that it finishes: a model of 1 MB, 100 iterations a round, and 1,000 at the end.
"""

import sys
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dpmm.models.aim import AIMGM


def values(entry: dict[str, Any]) -> list[str]:
    if "values" in entry:
        return entry["values"]
    if "hierarchy" in entry:
        return [path[0] for path in entry["hierarchy"]]
    return [*map(str, range(entry["range"][0], entry["range"][1] + 1, entry.get("step", 1)))]


def main(policy: str, path: str, epsilon: str, output: str) -> None:
    domains = {name: values(entry) for name, entry in tomllib.loads(Path(policy).read_text())["columns"].items()}
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    codes = pd.DataFrame({name: pd.Index(listed).get_indexer(table[name]) for name, listed in domains.items()})
    sizes = {name: len(listed) for name, listed in domains.items()}
    model = AIMGM(epsilon=float(epsilon), delta=1e-9, n_iters=100, max_model_size=1, domain=sizes, n_jobs=1)
    rounds = model.generator._fit

    def then_fit_for_longer(*arguments: Any, **options: Any) -> Any:
        measured = rounds(*arguments, **options)
        model.generator.n_iters = 1000
        return measured

    model.generator._fit = then_fit_for_longer
    model.fit(codes)
    rows = model.generate(len(table))
    made = {name: np.take(listed, rows[name].to_numpy(int)) for name, listed in domains.items()}
    pd.DataFrame(made).to_csv(output, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
