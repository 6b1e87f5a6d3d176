"""Linking, the join and closeness, against the plain ways to work them out."""

from decimal import Decimal

import numpy as np
import pytest
from scipy.special import logsumexp

from anonlib.attacks.attacker import linking, on_groups
from anonlib.attacks.counting import join
from anonlib.attacks.tables.cells import Likelihoods, ReleasedCells, ReleasedClasses
from anonlib.policy import Categories, Column, Grid
from anonlib.records.notation import merged


def column(size):
    return Column("x", "quasi", Categories(tuple("abcde"[:size])) if size <= 5 else Grid(Decimal(1), Decimal(size)))


@pytest.mark.parametrize("sizes", [[2, 3], [2, 5, 4, 30, 5000], [10**6] * 150], ids=["dense", "mixed", "beyond floats"])
def test_links_are_those_of_comparing_every_row_in_logs(sizes, monkeypatch):
    monkeypatch.setattr(linking, "CHUNK_ODDS", 5000)
    rng = np.random.default_rng(0)
    people = rng.integers(sizes, size=(700, len(sizes)))
    released, targets = people[:600], people[500:]
    columns = [ReleasedCells.exact(column(size), codes) for size, codes in zip(sizes, released.T, strict=True)]
    priors, classes = np.sort(rng.integers(sizes, size=(2000, len(sizes))).T), ReleasedClasses.of(columns, 600)
    logs = sum(
        np.log(Likelihoods(cells, prior).of(cells.of_rows, codes), dtype=float)
        for cells, prior, codes in zip(columns, priors, targets.T, strict=True)
    )
    links = linking.link(targets, columns, priors, classes)
    assert logs[classes.example[links.best], np.arange(200)] == pytest.approx(logs.max(axis=0), abs=0.01)
    presence, confidence = logsumexp(logs, axis=0) - np.log(600), np.exp(logs.max(axis=0) - logsumexp(logs, axis=0))
    assert links.presence == pytest.approx(presence, abs=0.01)
    assert links.confidence == pytest.approx(confidence, abs=0.01)


@pytest.mark.parametrize(
    ("rows", "originals", "sizes"), [(40, 20, [2]), (3000, 1000, [2]), (3000, 2000, [5, 4]), (600, 300, [10**6, 10**6])]
)
def test_closeness_by_chance_is_that_of_random_splits(rows, originals, sizes):
    rng = np.random.default_rng(0)
    table = (rng.random((rows // 2, len(sizes))) ** 2 * sizes).astype(int)[rng.integers(rows // 2, size=rows)]
    cells = np.unique(table, axis=0, return_inverse=True)[1].ravel()

    def distance(cells):
        ours, theirs = (np.bincount(part, minlength=rows) / len(part) for part in np.split(cells, [originals]))
        return np.abs(ours - theirs).sum() / 2

    found, mean, deviation = on_groups.distances(list(table.T), originals)
    splits = np.array([distance(rng.permutation(cells)) for _ in range(4000)])
    assert found == pytest.approx(distance(cells))
    assert abs(mean - splits.mean()) < 5 * splits.std() / np.sqrt(len(splits))
    assert 0.92 < deviation / splits.std() < 1.1  # the simulated figure is good to about 1.5%


def test_a_large_release_gets_nearly_the_same_links_from_a_sample_of_its_unremarkable_classes(monkeypatch):
    monkeypatch.setattr(linking, "CHUNK_ODDS", 5000)
    rng, sizes = np.random.default_rng(0), [3000, 400, 30, 2]
    people = rng.integers(sizes, size=(40_050, len(sizes)))
    columns = [ReleasedCells.exact(column(size), codes) for size, codes in zip(sizes, people[50:].T, strict=True)]
    arguments = people[:100], columns, np.sort(people.T), ReleasedClasses.of(columns, 40_000)
    sampled = linking.link(*arguments)
    monkeypatch.setattr(linking, "STRIDE", 1)
    whole = linking.link(*arguments)
    assert (sampled.best == whole.best).all() and 0 < np.abs(sampled.presence - whole.presence).mean() < 0.03


@pytest.mark.parametrize("runs_per_cell", [[0], [1], [0, 0, 1, 1, 3]], ids=["exact", "ranges", "mixed with sets"])
def test_the_join_finds_the_rows_that_comparing_every_pair_finds(runs_per_cell, monkeypatch):
    monkeypatch.setattr(join, "CHUNK_PAIRS", 50)
    rng, clues = np.random.default_rng(0), []
    for position, runs in enumerate(runs_per_cell):
        cell = np.repeat(np.arange(40), max(runs, 1))
        first = rng.integers(30 if runs else 3, size=len(cell))
        coverage = merged(40, 61, cell, first, first + rng.integers(20, size=len(cell)) * bool(runs))
        cells = ReleasedCells(column(60), rng.integers(40, size=300), coverage)
        clues.append(join.Clue(position, "value", cells, rng.integers(50 if runs else 3, size=1001)))
    joined = join.Join(clues, 300, 1001)
    rows = joined.classes.example
    expected = np.all([c.cells.coverage.covers(c.cells.of_rows[rows, None], c.codes) for c in clues], axis=0)
    found = np.zeros(expected.shape, int)
    for pairs in joined.pairs(rng.permutation(len(rows)), np.inf):
        np.add.at(found, (pairs.classes[pairs.owner], pairs.rows), 1)
    assert expected.any() and (found == expected).all()
