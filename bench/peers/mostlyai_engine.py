"""MOSTLY AI's engine with differential privacy: mostlyai_engine.py PEOPLE EVENTS OUT_FOLDER MODEL MOST_EPOCHS

Each table may spend EPSILON. Its noise is set so that this lasts for all EPOCHS. The model of the events is slow to
train, so the arguments give its size and cap its epochs.
Domains are public, so none of ε goes to the protection of rare values.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
from mostlyai import engine
from opacus.accountants.utils import get_noise_multiplier

EPSILON, DELTA = 2, 1e-5
EPOCHS, BATCH, TRAINING_SHARE = 15, 256, 0.9


def trained(workspace: Path, people: int, tables: dict[str, Any], model: str = "Medium", epochs: int = EPOCHS) -> Path:
    engine.split(workspace_dir=workspace, trn_val_split=TRAINING_SHARE, **tables)
    engine.analyze(workspace_dir=workspace, value_protection=False)
    engine.encode(workspace_dir=workspace)
    rate = BATCH / (people * TRAINING_SHARE)
    noise = get_noise_multiplier(target_epsilon=EPSILON, target_delta=DELTA, sample_rate=rate, epochs=EPOCHS)
    engine.train(
        workspace_dir=workspace,
        model=f"MOSTLY_AI/{model}",
        max_epochs=epochs,
        batch_size=BATCH,
        device="cpu",
        differential_privacy={"max_epsilon": EPSILON, "delta": DELTA, "noise_multiplier": noise},
    )
    return workspace


def categories(table: pd.DataFrame) -> dict[str, str]:
    return dict.fromkeys(table.columns.drop("id"), "TABULAR_CATEGORICAL")


def main(people_path: str, events_path: str, output: str, model: str, epochs: str) -> None:
    people, events = (pd.read_csv(path, dtype=str) for path in (people_path, events_path))
    folder = Path(output)
    own = {"tgt_data": people, "tgt_primary_key": "id", "tgt_encoding_types": categories(people)}
    workspace = trained(folder / "people", len(people), own)
    engine.generate(workspace_dir=workspace, sample_size=len(people), device="cpu")
    made = pd.read_parquet(workspace / "SyntheticData")
    made.to_csv(folder / "people.csv", index=False)

    rows = {"tgt_data": events, "tgt_context_key": "id", "tgt_encoding_types": categories(events)}
    context = {"ctx_data": people, "ctx_primary_key": "id", "ctx_encoding_types": categories(people)}
    workspace = trained(folder / "events", len(people), rows | context, model, int(epochs))
    engine.generate(workspace_dir=workspace, ctx_data=made, device="cpu")
    pd.read_parquet(workspace / "SyntheticData").to_csv(folder / "events.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
