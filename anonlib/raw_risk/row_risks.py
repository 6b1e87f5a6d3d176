"""Each row's risk, in a CSV file that only its owner can read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from anonlib.errors import InputError
from anonlib.io.readers import Block, Source, map_blocks
from anonlib.io.writers.csv_text import CsvText, header_line
from anonlib.raw_risk.job import CountJob
from anonlib.raw_risk.members import Members
from anonlib.raw_risk.population import Population
from anonlib.raw_risk.suda import Suda
from anonlib.records import people
from anonlib.util import arrays
from anonlib.util.progress import Progress


def write_row_risks(
    path: Path,
    sources: Sequence[Source],
    job: CountJob,
    members: Members,
    found: Suda,
    population: Population | None,
    progress: bool,
) -> None:
    """Read the input again, and write a line for each of its rows, in their order."""
    order = np.argsort(members.class_hashes)
    sorted_hashes = members.class_hashes[order]
    # The last name is null, for the rows that are unique in no combination.
    combinations = arrays.texts([*(" + ".join(job.quasi[index].name for index in one) for one in found.people), None])
    header = ["row", *(["id"] if job.person else []), "class_size", "risk", "suda", "unique_by"]
    header += ["population_class_size", "population_risk"] if population else []

    def columns(block: Block) -> list[pa.Array]:
        hashes = job.hasher.classes(block, job.quasi) if len(block) else sorted_hashes[:0]
        entry = order.take(np.searchsorted(sorted_hashes, hashes), mode="clip")
        if (members.class_hashes[entry] != hashes).any():
            raise InputError("The input changed while it was read. Run again once nothing is writing to it.")
        sizes = members.sizes[entry]
        figures = map(arrays.to_arrow, (sizes, (1 / sizes).round(9), found.scores[entry].round(12)))
        unique_by = combinations.take(arrays.to_arrow(found.smallest[entry] % len(combinations)))
        cells = [*([people.ids(block, job.person)] if job.person else []), *figures, unique_by]
        if population:
            index = np.searchsorted(population.classes, hashes).clip(max=len(population.classes) - 1)
            cells += map(arrays.to_arrow, (population.sizes[index].round(2), population.risks[index].round(12)))
        return cells

    text, done = CsvText(), 0
    path.touch(0o600)
    with path.open("wb") as file, Progress("writing each row's risk", progress) as line:
        file.write(header_line(header))
        for cells in map_blocks(columns, sources, job.columns):
            rows = arrays.to_arrow(np.arange(len(cells[0])) + done + 1)
            file.write(text.lines(pa.Table.from_arrays([rows, *cells], header)))
            done += len(rows)
            line.show(f"{done:,} rows")
