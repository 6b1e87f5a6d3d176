"""Each person's risk in the population that the table is a sample of, as sdcMicro's individual risk.

A class's size in the population is estimated by the sum of its people's weights.

    mapper     class, person, weight -> rows        a class is a keyed hash; without an id, person is 0
    reducer    class, person -> people, weight      a person with several rows in a class has the mean of their weights
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from anonlib.engine.job import Count, Executor, Job, Packet
from anonlib.engine.packets import join, scatter
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Block, Source
from anonlib.policy import Column
from anonlib.privacy.reidentification import ROUNDING_ALLOWANCE, match_chances
from anonlib.raw_risk.job import CountJob, bucket_of
from anonlib.records.weights import read as read_weights
from anonlib.reports.risk import RiskPopulation
from anonlib.util.arguments import Argument
from anonlib.util.grouping import RunningSums, group_by_hash, sum_by_key

WEIGHTLESS = "rows without a weight"
LEAST_MEAN_WEIGHT = 1.5  # below it, the weights were scaled to the size of the sample, or the table is nearly a census
SIGNIFICANT_DIGITS = 7  # the last digits of a sum depend on its order, and a report is the same in every run


@dataclass(frozen=True)
class Population:
    figures: RiskPopulation
    notes: list[str]
    classes: np.ndarray  # the hash of each class, in ascending order
    sizes: np.ndarray  # its estimated size in the population
    risks: np.ndarray  # the chance that a match to one of its people is right


def measure_in_population(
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
    # Each entry is one person in one class or, without an id, all the people of one class.
    hashes, persons, people, weights = join(found.packets)
    classes, of_class = np.unique(hashes, return_inverse=True)
    # A person in several classes has several entries, but counts once. Without an id, no two entries share a person.
    group = np.unique(persons, return_inverse=True)[1] if person else np.arange(len(hashes))
    entries = np.bincount(group)
    group_people = np.bincount(group, people) / entries
    sampled, total_weight = round(group_people.sum()), float((np.bincount(group, weights) / entries).sum())
    notes = _notes(weight, found.counts[WEIGHTLESS], total_weight, sampled, size)

    in_sample = np.bincount(of_class, people).astype(np.int64)
    in_population = np.bincount(of_class, weights) * (1 if size is None else size / total_weight)
    in_population = np.maximum(in_population, in_sample)  # whatever their weights, these people exist
    risks = match_chances(in_sample, in_sample / in_population)
    highest = np.zeros(len(group_people))  # a person runs the risk of their most exposed row
    np.maximum.at(highest, group, risks[of_class])
    expected = float(highest @ group_people)
    figures: RiskPopulation = {
        "weight": weight.name if weight else None,
        "size": size or max(round(total_weight), sampled),
        "expected_reidentifications": _rounded(expected),
        "average_risk": _rounded(expected / sampled),
        "highest_risk": _rounded(highest.max()),
        "over_limit": round(group_people[highest > max_risk * ROUNDING_ALLOWANCE].sum()),
    }
    return Population(figures, notes, classes, in_population, risks)


def _notes(weight: Column | None, weightless: int, total: float, sampled: int, size: int | None) -> list[str]:
    """Notes on what makes the risks too high. Raises if the weights or the size cannot describe any population."""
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
    """It hashes classes as `counting` does, so that a row's class can be looked up in the results of both."""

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
        hasher = self.counting.hasher
        classes, persons = hasher.classes(block, self.counting.quasi), hasher.people(block, self.person)
        # The weight is part of the key, so that what is added up in any order is only whole numbers.
        rows = sum_by_key((classes, persons, weights.view(np.uint64), np.ones(len(block), np.int64)))
        yield from scatter(bucket_of(rows[0], self.buckets), "weights", rows, (0, 0))

    def reduce(self, bucket: int, packets: Iterable[Packet]) -> Iterator[Packet]:
        running = RunningSums()
        for packet in packets:
            running.add(packet.arrays)
        classes, persons, weights, rows = running.total()
        entries = group_by_hash(classes, persons)
        entry_rows = entries.sum(rows).astype(float)
        mean_weights = entries.sum(weights.view(np.float64) * rows) / entry_rows
        people = np.ones(len(entry_rows)) if self.person else entry_rows
        first = entries.examples
        yield Packet(0, "weights", (classes[first], persons[first], people, mean_weights * people))
