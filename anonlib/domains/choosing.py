"""From a policy with REPLACE marks to one with privately chosen domains, and the account of that choice."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from anonlib.domains.allowance import Allowance
from anonlib.domains.categories import choose_list, has_prefixes
from anonlib.domains.counting import DomainJob
from anonlib.domains.ranges import choose_range
from anonlib.engine.job import Executor
from anonlib.errors import InputError, PolicyError
from anonlib.io.readers import Source
from anonlib.policy import Column, Grid, Policy
from anonlib.privacy.keys import Keys
from anonlib.privacy.samplers import Stream
from anonlib.reports.manifests import ChosenDomains, ListChoice

WEIGHT_TAIL_STEPS = 1  # all noise grows with the top of a weight's range, so it is better to clamp a few weights


class NothingClear(InputError):
    """Too few people share any value for the domains that a result needs."""


@dataclass(frozen=True)
class Chosen:
    policy: Policy  # with the chosen domains, and without the columns that are left out
    allowance: Allowance
    names: list[str]  # of the columns that got a domain
    lists: dict[str, ListChoice]
    left_out: list[str]

    def describe(self) -> ChosenDomains:
        """For the manifest. All of it follows from noisy counts."""
        allowance = self.allowance
        described: ChosenDomains = {
            "epsilon": float(allowance.epsilon),
            "delta": allowance.delta,
            "mechanism": "discrete Gaussian" if allowance.rho else "discrete Laplace",
            "chosen": self.names,
            "lists": self.lists,
            "left_out": self.left_out,
        }
        if allowance.rho:
            described["rho"] = float(allowance.rho)
        return described

    def sentences(self) -> list[str]:
        """For the summary: how much detail the choice gave up."""
        lines = ["Chose the ranges and values marked REPLACE privately."]
        if self.lists:
            needed = min(choice["threshold"] for choice in self.lists.values())
            lines[0] += f" A value needed about {needed:,} people to be listed."
        for name, choice in self.lists.items():
            shares = {"cut to a prefix": choice["prefix_share"], f'put in "{choice["other"]}"': choice["other_share"]}
            if parts := [f"{_percent(share)} {what}" for what, share in shares.items() if share]:
                lines.append(f"  {name}: of its values, {' and '.join(parts)}.")
        if unclear := [choice["other"] for choice in self.lists.values() if not choice["other_share"]]:
            lines.append(
                f'  Rare values go into "{unclear[0]}", which appears only where noisy counts show people in it.'
                if unclear[0]
                else "  Where too few people have rare values to fill a category, those cells count as empty."
            )
        return lines

    def losses(self) -> list[str]:
        if not self.left_out:
            return []
        names = ", ".join(self.left_out)
        remedy = _remedy(self.allowance)
        return [f"Left out, because too few people share any of their values, or any but 0: {names}. {remedy}"]

    def require(self, names: Iterable[str]) -> None:
        """Stop if one of these columns, which the user asked for by name, was left out."""
        if lost := [name for name in names if name in self.left_out]:
            raise NothingClear(
                f'Too few people share any value of "{lost[0]}", or any but 0, to choose its domain privately. '
                + _remedy(self.allowance)
            )


def marked_columns(policy: Policy, columns: Iterable[Column]) -> list[Column]:
    """Those of `columns` whose domain must be chosen. Refuses one whose treatment would show the drafted domain."""
    marked = [column for column in columns if column.from_data]
    for column in marked:
        if column.treat == "generalise" or column.name == policy.epsilon_by:
            setting = "epsilon_by" if column.name == policy.epsilon_by else 'treat = "generalise"'
            raise PolicyError(
                f'Column "{column.name}" is marked REPLACE, and {setting} would publish labels that were read from the '
                "data. Check that its labels are public, and delete the mark."
            )
    return marked


def _kind(column: Column) -> list[object]:
    """All that the choice may use of a marked column. The rest of its drafted domain came from the data."""
    if isinstance(grid := column.domain, Grid):
        coded_ends = grid.low if column.bottom_coded else None, grid.high if column.top_coded else None
        return [column.name, column.role, grid.is_date, grid.places, *coded_ends]
    return [column.name, column.role, has_prefixes(column), column.length]


def choose(
    executor: Executor,
    sources: Sequence[Source],
    policy: Policy,
    keys: Keys,
    columns: Sequence[Column],
    allowance: Allowance,
    *,
    all_rows: bool,
    tail_steps: int,
    amounts: Collection[Column] = (),
    always_other: bool = True,
) -> Chosen:
    """Spend `allowance` on the domains of `columns`, in equal parts. This is one pass over the data.

    `all_rows` says that the result uses several rows of a person. `amounts` are the columns that are of no use if only
    their zeros can be seen. For those and for `tail_steps`, see `choose_range`. For `always_other`, see `choose_list`.
    """
    keys = keys.within("domains", [_kind(column) for column in columns], all_rows, tail_steps)
    job = DomainJob(policy, keys, columns, all_rows, sum(source.estimated_rows for source in sources))
    histograms, digest = job.histograms(executor.collect(job, sources).packets)
    # Under a fixed key and release id, draws that two runs shared would cancel, and show the change in a count. So any
    # change in the counts or the budget redraws all the noise.
    stream = Stream(keys.prf("domain noise", repr(allowance), digest))
    each = allowance.part(Fraction(1, len(columns)))
    domains: dict[str, dict[str, Any] | None] = {}
    lists: dict[str, ListChoice] = {}
    for column, exact in zip(columns, histograms, strict=True):
        if isinstance(column.domain, Grid):
            steps = min(tail_steps, WEIGHT_TAIL_STEPS) if column.role == "survey_weight" else tail_steps
            domains[column.name] = choose_range(column, exact, each, stream, steps, column in amounts)
        elif chosen := choose_list(column, exact, each, stream, always_other):
            domains[column.name] = chosen.keys
            lists[column.name] = {
                "threshold": chosen.threshold,
                "other": chosen.keys["other"],
                "other_share": round(chosen.other_share, 4),
                "prefix_share": round(chosen.prefix_share, 4),
            }
        else:
            domains[column.name] = None
    left_out = [name for name, domain in domains.items() if domain is None]
    if len(left_out) >= sum(column.role not in ("id", "survey_weight") for column in policy.columns):
        raise NothingClear(f"The table has too few people to choose any range or list privately. {_remedy(allowance)}")
    names = [name for name in domains if name not in left_out]
    return Chosen(policy.with_domains(domains), allowance, names, lists, left_out)


def _remedy(allowance: Allowance) -> str:
    """A release pays for its domains from `domain_epsilon`, so raising its columns' ε would not help."""
    setting = "domain_epsilon under [release]" if allowance.replaces_person else "epsilon"
    return f"Raise {setting}, list fewer columns, or write public ranges and values and delete their REPLACE lines."


def _percent(share: float) -> str:
    return "under 1% were" if share < 0.01 else f"about {share:.0%} were"
