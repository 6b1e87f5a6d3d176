"""Each step of Majeed and Hwang's defence by itself, on a pandas, Arrow or polars table or a file that fits in memory.

Only `anonlib.kanon(..., method="paper")` shuffles the rows and checks the result. These functions keep the rows in
their order, so what they return is not yet a release.
"""

from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from anonlib import entropy
from anonlib.anonymity.layout import quasi_for
from anonlib.anonymity.paper import grouping
from anonlib.anonymity.paper.cleaning import Cleaner, is_number, values, with_cells
from anonlib.anonymity.paper.grouping import Similarity
from anonlib.anonymity.paper.noising import Noiser
from anonlib.anonymity.paper.ranking import SAMPLE_ROWS, codes_of, rank, similarity_weights
from anonlib.engine.frames import inputs_of, like
from anonlib.engine.packets import take
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Block, block_of, read_table
from anonlib.io.readers.cells import name_key
from anonlib.policy import Column, Policy, PolicyLike
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.records import people
from anonlib.typed import Inputs
from anonlib.util import arrays
from anonlib.util.messages import log
from anonlib.util.options import Number, Whole


def drop_identifiers(table: Inputs, policy: PolicyLike) -> Any:
    """The quasi-identifiers and sensitive columns alone: no id, and nothing else that the table holds."""
    policy = Policy.load(policy)
    kept = {column.name for column in policy.with_role("quasi", "sensitive")}
    whole = _read(table, policy).table
    return like(table, whole.select([name for name in whole.column_names if name in kept]))


def clean(table: Inputs, policy: PolicyLike) -> Any:
    """The table without adjacent duplicates and outliers, and with missing quasi-identifiers imputed.

    A duplicate equals the row before it in every column, so clean before dropping identifiers. An outlier holds a
    number outside the policy's range. How many of each there were is logged.
    """
    policy = Policy.load(policy)
    block = _read(table, policy)
    cleaner = Cleaner(_for_present_columns(block, policy), [block.source], Keys.make())
    kept, counts = cleaner.rows_to_keep(block)
    cleaner.conclude(cleaner.observe(block, kept))
    block, imputed = cleaner.impute(block, kept)
    log.info(f"Cleaning: {', '.join(f'{amount:,} {name}' for name, amount in (imputed, *counts))}.")
    return like(table, block.table.filter(arrays.to_arrow(kept)))


def rank_quasi_identifiers(table: Inputs, policy: PolicyLike) -> dict[str, float]:
    """Random-forest permutation importance, most vulnerable first: the accuracy lost when each is shuffled."""
    policy = Policy.load(policy)
    block = _read(table, policy)
    rows = np.random.default_rng(0).permutation(len(block))[:SAMPLE_ROWS]
    codes_of(block, policy.with_role("quasi", "sensitive"))  # a bad cell is reported at its own row
    return rank(block_of(block.table.take(rows), policy.input), policy)


def group_by_similarity(
    table: Inputs, policy: PolicyLike, k: int, ranking: dict[str, float] | None = None
) -> np.ndarray:
    """Each row's class, numbered from 0: at least k people whose quasi-identifiers have a high cosine similarity.

    Numbers that have an epsilon are left out, since they are to be noised. With `ranking`, vulnerable columns weigh
    less. People are told apart by the id column, if the table still has it.
    """
    if not Whole().allows(k):
        raise PolicyError(f"k must be {Whole()}.")
    policy = Policy.load(policy)
    block = _read(table, policy)
    quasi = _generalised(policy)
    person = _for_present_columns(block, policy).id
    who = None if person is None else arrays.to_numpy(people.ids(block, person).dictionary_encode().indices)
    if (len(block) if who is None else who.max(initial=-1) + 1) < k:
        raise InputError(f"The table holds fewer than {k} people, so no class can hold k. Lower k.")
    weights = similarity_weights(ranking or {column.name: 0.0 for column in quasi}, quasi)
    return grouping.group(Similarity(codes_of(block, quasi), quasi, weights), k, who)


def class_entropy(table: Inputs, policy: PolicyLike, classes: np.ndarray) -> dict[str, np.ndarray]:
    """For each sensitive column, the normalised Shannon entropy of each class: 0 gives the value away."""
    policy = Policy.load(policy)
    block = _read(table, policy)
    sensitive, classes = policy.with_role("sensitive"), _class_numbers(classes, block)
    columns = zip(sensitive, codes_of(block, sensitive).T, strict=True)
    filled = {column.name: arrays.is_valid(values(block, column)) for column in sensitive}
    return {column.name: entropy.by_class(classes, codes, filled[column.name]) for column, codes in columns}


def generalise(table: Inputs, policy: PolicyLike, classes: np.ndarray) -> Any:
    """The table with each quasi-identifier replaced by the smallest label, set or range that covers its class.

    Numbers that have an epsilon stay as they are, for `add_laplace`.
    """
    policy = Policy.load(policy)
    block = _read(table, policy)
    classes = _class_numbers(classes, block)
    order = np.argsort(classes)
    starts = np.unique(classes[order], return_index=True)[1]
    for column in _generalised(policy):
        quasi = quasi_for(column, policy, Keys.make())
        cells = quasi.spell(take(quasi.encode(block), order), starts)
        block = with_cells(block, column, take(cells, classes))
    return like(table, block.table)


def add_laplace(
    table: Inputs,
    policy: PolicyLike,
    epsilon: float | None = None,
    key_file: str | PathLike[str] | None = None,
    release_id: str | None = None,
) -> Any:
    """The table with keyed noise on each numeric quasi-identifier, at `epsilon` or else at the policy's.

    The result's `noise` attribute describes each mechanism. The policy's budget is charged.
    """
    if epsilon is not None and not Number(above=0).allows(epsilon):
        raise PolicyError(f"epsilon must be {Number(above=0)}.")
    policy = Policy.load(policy)
    block = _read(table, policy)
    keys = Keys.make(key_file, release_id)
    noiser = Noiser(policy, keys, epsilon)
    if (cost := noiser.cost) is None:
        raise PolicyError("No numeric quasi-identifier has an epsilon. Set one in the policy, or pass epsilon.")
    ledger.ensure_affordable(policy, noiser.epsilon)
    noised = noiser.noise(block).table
    ledger.charge(policy, cost, keys.release_id)
    return like(table, noised, noise=noiser.mechanisms)


def _read(table: Inputs, policy: Policy) -> Block:
    """The whole table, its columns named as in the policy. It may lack those that `drop_identifiers` drops."""
    whole = read_table(inputs_of(table), policy.input)
    block = block_of(whole, policy.input)
    block.source.locate(policy.with_role("quasi", "sensitive"))
    listed = _for_present_columns(block, policy).columns
    names = list(whole.column_names)
    for index, column in zip(block.source.locate(listed), listed, strict=True):
        names[index] = column.name
    return block_of(whole.rename_columns(names), policy.input)


def _for_present_columns(block: Block, policy: Policy) -> Policy:
    """The policy of the columns that the table has."""
    names = set(map(name_key, block.source.names))
    return replace(policy, columns=tuple(column for column in policy.columns if name_key(column.name) in names))


def _generalised(policy: Policy) -> list[Column]:
    quasi = [column for column in policy.with_role("quasi") if not (column.epsilons and is_number(column))]
    if not quasi:
        raise PolicyError("The policy has no quasi-identifier to generalise: each is a number with an epsilon.")
    return quasi


def _class_numbers(classes: np.ndarray, block: Block) -> np.ndarray:
    if np.shape(classes) != (len(block),):
        raise InputError(f"classes must name the class of each of the table's {len(block):,} rows.")
    return np.unique(classes, return_inverse=True)[1]
