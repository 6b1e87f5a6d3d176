"""Each row's risk, in a CSV file that only its owner can read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from anonlib.checking.tally import mix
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


def write(
    path: Path,
    sources: Sequence[Source],
    job: CountJob,
    keys: np.ndarray,
    members: Members,
    found: Suda,
    population: Population | None,
    progress: bool,
) -> None:
    """A line for each input row, in their order. `keys` is the `mix` of each entry's words."""
    order, text, done = np.argsort(keys), CsvText(), 0
    ordered = keys[order]
    names = arrays.texts([*(" + ".join(job.quasi[place].name for place in one) for one in found.people), None])
    header = ["row", *(["id"] if job.person else []), "class_size", "risk", "suda", "unique_by"]
    header += ["population_class_size", "population_risk"] if population else []

    def columns(block: Block) -> list[pa.Array]:
        own = mix(job.reader.cell_words(block)) if len(block) else keys[:0]
        entry = order.take(np.searchsorted(ordered, own), mode="clip")
        if (keys[entry] != own).any():
            raise InputError("The input changed while it was read. Run again once it is at rest.")
        sizes = members.sizes[entry]
        figures = map(arrays.to_arrow, (sizes, (1 / sizes).round(9), found.scores[entry].round(12)))
        smallest = names.take(arrays.to_arrow(found.smallest[entry] % len(names)))
        cells = [*([people.ids(block, job.person)] if job.person else []), *figures, smallest]
        if population:
            place = np.searchsorted(population.classes, own).clip(max=len(population.classes) - 1)
            cells += map(arrays.to_arrow, (population.sizes[place].round(2), population.risks[place].round(12)))
        return cells

    path.touch(0o600)
    with path.open("wb") as file, Progress("writing each row's risk", progress) as line:
        file.write(header_line(header))
        for cells in map_blocks(columns, sources, job.columns):
            rows = arrays.to_arrow(np.arange(len(cells[0])) + done + 1)
            file.write(text.lines(pa.Table.from_arrays([rows, *cells], header)))
            done += len(rows)
            line.show(f"{done:,} rows")
