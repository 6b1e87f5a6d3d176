"""Each person's risk in the population that the table is a sample of, as sdcMicro's individual risk.

A class's size in the population is estimated by the sum of its people's weights.

    mapper     class, person, weight -> rows        a class is a keyed word; without an id, person is 0
    reducer    class, person -> people, weight      a person with several rows in a class has the mean of their weights
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anonlib.checking.tally import RunningTally, added, mix, numbered
from anonlib.engine.job import Count, Executor, Job, Packet
from anonlib.engine.packets import join, scatter
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Block, Source
from anonlib.policy import Column
from anonlib.privacy.reidentification import ROUNDING, match_chances
from anonlib.raw_risk.job import CountJob
from anonlib.records.weights import read as read_weights
from anonlib.reports.risk import RiskPopulation
from anonlib.util.arguments import Argument
from anonlib.util.ragged import examples

WEIGHTLESS = "rows without a weight"
LEAST_MEAN_WEIGHT = 1.5  # below it, the weights were scaled to the size of the sample, or the table is nearly a census
SIGNIFICANT_DIGITS = 7  # the last digits of a sum depend on its order, and a report is the same in every run


@dataclass(frozen=True)
class Population:
    figures: RiskPopulation
    notes: list[str]
    classes: np.ndarray  # the word of each class, in ascending order
    sizes: np.ndarray  # its estimated size in the population
    risks: np.ndarray  # the chance that a match to one of its people is right


def measure(
    executor: Executor,
    sources: Sequence[Source],
    counting: CountJob,
    person: Column | None,
    weight: Column | None,
    size: int | None,
    max_risk: float,
) -> Population:
    """`person` is the id, if anyone has several rows. With `size`, the weights are scaled to add up to it."""
    job = WeightJob(counting, person, weight)
    found = executor.collect(job, sources)
    words, persons, people, weights = join(found.packets)
    classes, of_class = np.unique(words, return_inverse=True)
    # Each entry is a whole class or, with an id, one person in one class. An owner is the people behind some entries.
    owner = np.unique(persons, return_inverse=True)[1] if person else np.arange(len(words))
    entries = np.bincount(owner)
    owners = np.bincount(owner, people) / entries
    sampled, total = round(owners.sum()), float((np.bincount(owner, weights) / entries).sum())
    notes = _notes(weight, found.counts[WEIGHTLESS], total, sampled, size)

    in_sample = np.bincount(of_class, people).astype(np.int64)
    in_population = np.bincount(of_class, weights) * (1 if size is None else size / total)
    in_population = np.maximum(in_population, in_sample)  # whatever their weights, these people exist
    risks = match_chances(in_sample, in_sample / in_population)
    highest = np.zeros(len(owners))  # a person runs the risk of their most exposed row
    np.maximum.at(highest, owner, risks[of_class])
    expected = float(highest @ owners)
    figures: RiskPopulation = {
        "weight": weight.name if weight else None,
        "size": size or max(round(total), sampled),
        "expected_reidentifications": _rounded(expected),
        "average_risk": _rounded(expected / sampled),
        "highest_risk": _rounded(highest.max()),
        "over_limit": round(owners[highest > max_risk * ROUNDING].sum()),
    }
    return Population(figures, notes, classes, in_population, risks)


def _notes(weight: Column | None, weightless: int, total: float, sampled: int, size: int | None) -> list[str]:
    """What makes the risks too high. Raises where the weights or the size say nothing about any population."""
    if size is not None and size < sampled:
        raise PolicyError(f"{Argument('population')} ({size:,}) is below the table's {sampled:,} people. Correct it.")
    if weight is None:
        return []
    if not total:
        raise InputError(f'The survey weight "{weight.name}" is above 0 in no row. Correct it, or draft without it.')
    notes = []
    if weightless:
        notes.append(f'{weightless:,} rows have no weight in "{weight.name}", so they stand for nobody else.')
    if size is None and total < LEAST_MEAN_WEIGHT * sampled:
        notes.append(
            f'The weights in "{weight.name}" average {total / sampled:.2g}, so they do not seem to add up to the '
            f"population, and the risks in it are too high. Give its size with {Argument('population')}."
        )
    return notes


def _rounded(figure: float) -> float:
    return float(f"{figure:.{SIGNIFICANT_DIGITS}g}")


class WeightJob(Job):
    """It names classes as `counting` does, so that a row's class can be looked up in the results of both."""

    name = "weighting"

    def __init__(self, counting: CountJob, person: Column | None, weight: Column | None) -> None:
        self.counting, self.person, self.weight = counting, person, weight
        self.columns = [*counting.quasi, *filter(None, [person, weight])]
        self.buckets = counting.buckets

    def map(self, block: Block) -> Iterator[Packet | Count]:
        if not len(block):
            return
        weights = read_weights(block, self.weight) if self.weight else np.ones(len(block))
        yield Count(WEIGHTLESS, int(np.count_nonzero(weights == 0)))
        persons = self.counting.persons(block) if self.person else np.zeros(len(block), np.uint64)
        classes = mix(self.counting.reader.cell_words(block))
        tally = added((classes, persons, weights.view(np.uint64), np.ones(len(block), np.int64)))
        buckets = (tally[0] >> np.uint64(32)) % np.uint64(self.buckets)
        yield from scatter(buckets.astype(np.uint16), "weights", tally, (0, 0))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        running = RunningTally()
        for packet in packets:
            running.add(packet.arrays)
        classes, persons, weights, rows = running.total()
        entry = numbered([classes, persons])
        first, rows_each = examples(entry), np.bincount(entry, rows)
        people = np.ones(len(first)) if self.person else rows_each
        means = np.bincount(entry, weights.view(np.float64) * rows) / rows_each
        yield Packet(0, "weights", (classes[first], persons[first], people, means * people))
