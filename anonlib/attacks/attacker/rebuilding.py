"""Filling in a release's ranges, sets and stars with the values that the synthetic table makes likely."""

from functools import partial

import numpy as np

from anonlib.attacks.attacker.background import MOST_CLASSES, Background
from anonlib.attacks.tables.cells import ReleasedCells
from anonlib.attacks.tables.release import ParsedRelease
from anonlib.util.threads import in_parallel

CANDIDATES = 6
CHUNK_ROWS = 100_000
MOST_CLUES = 16


def rebuild(release: ParsedRelease, background: Background, rng: np.random.Generator) -> np.ndarray:
    """A record for each released row.

    Columns are filled in from the most precise on, each with the help of the one earlier column that says most about
    it. Whole synthetic rows are not used: they copy some real people, which would count against any release.
    """
    columns = release.literal
    table = np.array([cells.first[cells.of_rows] for cells in columns]).T
    vague = [np.flatnonzero(cells.is_vague[cells.of_rows]) for cells in columns]
    order = np.argsort([len(rows) for rows in vague], kind="stable").tolist()
    for done, i in enumerate(order):
        if not len(vague[i]):
            continue
        joints = {clue: _joint(background, clue, i) for clue in order[:done][:MOST_CLUES]}
        clue = max(joints, key=lambda clue: np.sum(joints[clue] * np.log(_lift(joints[clue]))), default=None)
        chunks = np.array_split(vague[i], 1 + len(vague[i]) // CHUNK_ROWS)
        fill = partial(_fill, table, columns[i], background, i, clue, None if clue is None else _lift(joints[clue]))
        list(in_parallel(fill, zip(chunks, rng.spawn(len(chunks)), strict=True)))
    return table


def _fill(
    table: np.ndarray,
    cells: ReleasedCells,
    background: Background,
    position: int,
    clue: int | None,
    lift: np.ndarray | None,
    chunk: tuple[np.ndarray, np.random.Generator],
) -> None:
    """Fill in one column of some rows. lift[a, b] = P(a, b) / (P(a) P(b)), for class a of `clue` and b of it."""
    rows, rng = chunk
    drawn = cells.draw(np.repeat(cells.of_rows[rows], CANDIDATES), background.priors[position], rng)
    candidates = drawn.reshape(-1, CANDIDATES)
    races = rng.exponential(size=candidates.shape)  # argmin(Exp(1) / weight) is a draw in proportion to weight
    if clue is not None and lift is not None:
        races /= lift[background.classes(clue, table[rows, clue])[:, None], background.classes(position, candidates)]
    table[rows, position] = candidates[np.arange(len(rows)), races.argmin(axis=1)]


def _joint(background: Background, first: int, second: int) -> np.ndarray:
    rows, columns = (background.classes(i, background.table[:, i]) for i in (first, second))
    counts = np.bincount(rows * MOST_CLASSES + columns, minlength=MOST_CLASSES**2) + 0.05
    return counts.reshape(MOST_CLASSES, MOST_CLASSES) / counts.sum()


def _lift(joint: np.ndarray) -> np.ndarray:
    return joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True)
