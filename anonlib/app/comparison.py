"""Each released column before and after, as two charts with the same bars."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from anonlib import encoding
from anonlib.app.charts import Chart, chart_of
from anonlib.app.reading import SAMPLE_ROWS
from anonlib.io.readers import Block, block_of, cells, read_table
from anonlib.policy import Categories, Column, InputSettings, Policy
from anonlib.records.notation import read_cells


def before_and_after(
    paths: Sequence[Path], policy: Policy, release: pa.Table, manifest: Mapping[str, Any]
) -> dict[str, tuple[Chart, Chart]]:
    columns = [
        column for column in policy.with_role("quasi", "sensitive", "other") if column.name in manifest["header"]
    ]
    original, published, charts = _some_people(paths, policy, columns), Policy.load(manifest), {}
    for column in columns:
        is_list = isinstance(column.domain, Categories)
        before = chart_of(encoding.text(original, Column(column.name)), policy.input, is_list)
        texts = cells.spelled(cells.whole(release[column.name].slice(0, SAMPLE_ROWS)))  # the rows are in random order
        if manifest["kind"] == "kanon" and column.role == "quasi" and column.domain and column.keeps_values:
            texts = _spread(texts, published.column(column.name))
        is_missing = pc.is_in(texts, pa.array(["", *policy.input.missing]))
        charts[column.name] = before, before.refilled(pc.if_else(is_missing, None, texts), InputSettings())
    return charts


def _some_people(paths: Sequence[Path], policy: Policy, columns: Sequence[Column]) -> Block:
    """A sample of the original. Where the release has one row for each person, so has the sample."""
    table = read_table(paths, policy.input, [*columns, *policy.with_role("id")])
    rows = np.random.default_rng().permutation(table.num_rows)
    if policy.id and not policy.rows_per_person:
        people = cells.whole(table[policy.id.name]).dictionary_encode(null_encoding="encode").indices.to_numpy()
        rows = rows[np.unique(people[rows], return_index=True)[1]]
    return block_of(table.take(np.random.default_rng().permutation(rows)[:SAMPLE_ROWS]), policy.input)


def _spread(texts: pa.Array, column: Column) -> pa.Array:
    """In place of each cell such as 20..29, one of the values that it stands for."""
    assert column.domain is not None
    labels = texts.dictionary_encode(null_encoding="encode")
    coverage, places = read_cells(labels.dictionary, column), labels.indices.to_numpy()
    return cells.spelled(column.domain.decode(coverage.draw(places[coverage.known[places]], np.random.default_rng())))
