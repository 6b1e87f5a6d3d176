"""Linking and closeness, against the plain ways to work them out."""

from decimal import Decimal

import numpy as np
import pytest
from scipy.special import logsumexp

from anonlib.attacks.attacker import closeness, linking
from anonlib.attacks.tables.cells import Likelihoods, ReleasedCells
from anonlib.schema import Categories, Column, Grid


def column(size):
    return Column("x", "quasi", Categories(tuple("abcde"[:size])) if size <= 5 else Grid(Decimal(1), Decimal(size)))


@pytest.mark.parametrize("sizes", [[2, 3], [2, 5, 4, 30, 5000], [10**6] * 150], ids=["dense", "mixed", "beyond floats"])
def test_links_are_those_of_comparing_every_row_in_logs(sizes, monkeypatch):
    monkeypatch.setattr(linking, "CHUNK_ODDS", 5000)
    rng = np.random.default_rng(0)
    people = rng.integers(sizes, size=(700, len(sizes)))
    released, targets = people[:600], people[500:]
    columns = [ReleasedCells.exact(column(size), codes) for size, codes in zip(sizes, released.T, strict=True)]
    priors, classes = np.sort(rng.integers(sizes, size=(2000, len(sizes))).T), linking.ReleasedClasses.of(columns)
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

    found, mean, deviation = closeness.distances(list(table.T), originals)
    splits = np.array([distance(rng.permutation(cells)) for _ in range(4000)])
    assert found == pytest.approx(distance(cells))
    assert abs(mean - splits.mean()) < 5 * splits.std() / np.sqrt(len(splits))
    assert 0.92 < deviation / splits.std() < 1.1  # the simulated figure is good to about 1.5%
