"""The types of the report of `risk`."""

from typing import TypedDict


class RiskGain(TypedDict):
    unique: int
    over_limit: int


class RiskColumn(TypedDict):
    name: str
    values: int
    contribution: float  # in percent
    dropped: RiskGain
    coarsening: str | None
    coarsened: RiskGain | None


class RiskCombination(TypedDict):
    columns: list[str]
    people: int


class RiskChoice(TypedDict):
    k: int
    ncp: float | None
    highest_risk: float
    average_risk: float | None
    command: str


class RiskLeftOut(TypedDict):
    name: str
    is_identifier: bool  # it singles out most people by itself
    alone: RiskGain
    added: RiskGain  # together with the quasi-identifiers


class RiskPopulation(TypedDict):
    """The risk from an attacker who must find each person among the whole population."""

    weight: str | None  # the survey weight
    size: int
    expected_reidentifications: float
    average_risk: float
    highest_risk: float
    over_limit: int


class RiskCounts(RiskGain):
    """What `risk_counts` returns."""

    rows: int
    people: int
    max_risk: float
    k_within_limit: int


class RiskDocument(RiskCounts):
    """What `risk` returns, and writes as report.json."""

    risk_version: int
    spsv: str
    classes: int
    average_risk: float
    population: RiskPopulation | None  # None without a survey weight or the population's size
    columns: list[RiskColumn]
    combinations: list[RiskCombination]
    largest_combination_tried: int
    left_out: list[RiskLeftOut]
    with_left_out: RiskGain  # in the quasi-identifiers and all left-out columns, apart from identifiers
    rows_are_linked: bool  # a pseudonym joins each person's rows, so no k hides them and `choices` is empty
    choices: list[RiskChoice]
    choices_sampled: float  # the share of the rows
    notes: list[str]
