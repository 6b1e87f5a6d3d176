"""Who gets the data and what they need: the method that follows, and what each of its settings would cost.

Nothing here reads the table. The forecasts come from the policy, and the cost of each k from `risk`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_FLOOR, Decimal
from typing import Any, Literal, NamedTuple

from anonlib import explaining
from anonlib.aggregation import AggregateOptions
from anonlib.app.choices import Document
from anonlib.app.words import MORE_PER_VALUE
from anonlib.errors import PolicyError, SpsvError
from anonlib.policy import Categories, Column, Policy
from anonlib.privacy import ledger
from anonlib.reports.risk import RiskCounts


class Method(NamedTuple):
    title: str
    use: str
    usual: tuple[float, ...]  # values of k or of ε; the first is the default


# Each is named like its function in anonlib.
METHODS = {
    "kanon": Method(
        "True rows", "Real records, with ranges in place of details that could identify.", (11, 25, 50, 100)
    ),
    "synth": Method(
        "Synthetic rows", "Invented people with the same patterns, for models and analysis.", (1, 0.5, 2, 4)
    ),
    "release": Method("Noised rows", "A row for each person, with cells changed at random.", (2, 4, 8)),
    "aggregate": Method("A table of figures", "Counts, means or medians by group, ready to print.", (1, 0.1, 0.5, 2)),
}
MOSTLY_LOST = 0.5  # the pages warn of true rows that lose more than this share of the detail
MODEST_EPSILON = 4  # the most that noised rows get unasked. With the choice of domains, it is half of a study's limit
# The interval of an attack on a secret narrows with the number of people, and widens up to fivefold as the other
# columns give that secret away. So a small table often passes with few columns, and seldom with many. Both numbers come
# from audits of public tables, and they only steer the advice.
PEOPLE_FOR_A_CLEAR_AUDIT, FEW_COLUMNS = 5000, 12
FOR_ROWS = "If they need rows, release fewer columns first, or give true rows to a partner under an agreement."
NO_NOISE = (
    "No column would get noise, because a harmless one is released as it is. Under Columns, give those that need "
    "protection another role."
)
Recipient = Literal["public", "controlled"]


@dataclass(frozen=True)
class Plan:
    """One run: `anonlib.<method>(table, document, **keywords)`."""

    method: str
    keywords: Mapping[str, Any]
    document: Document
    recipient: Recipient
    outcome: str | None

    def forecast(self, counts: RiskCounts) -> explaining.Explanation | None:
        """None for true rows, which have no noise."""
        policy = Policy.load(self.document)
        if self.method == "synth":
            return explaining.of_synth(policy, counts["people"], self.keywords["epsilon"])
        if self.method == "aggregate":
            return explaining.of_aggregate(policy, counts["people"], AggregateOptions(**self.keywords))
        if self.method == "release":
            if not policy.has_noise:
                raise PolicyError(NO_NOISE)
            return explaining.of_release(policy, min(counts["rows"], counts["people"] * (policy.rows_per_person or 1)))
        return None

    def check(self) -> None:
        """Refuse rows that would lack their noise or could not be audited, before they cost anything."""
        if self.method == "release" and not total_epsilon(self.document):
            raise PolicyError(NO_NOISE)
        if self.method != "aggregate" and not Policy.load(self.document).with_role("sensitive"):
            raise PolicyError("The audit needs a secret to go for. Go back to Columns, and make one of them sensitive.")


@dataclass(frozen=True)
class Purpose:
    recipient: Recipient = "public"
    method: str | None = None  # None follows the recommendation
    amounts: Mapping[str, float] = field(default_factory=dict)  # the k or ε chosen for each method
    is_diverse: bool = True
    has_bands: bool = False
    outcome: str = ""
    by: tuple[str, ...] | None = None
    mean: str = ""
    median: str = ""
    keeps_epsilon: bool = False  # whether the ε of the policy's columns is the user's own, and not a draft's

    def within(self, document: Document) -> "Purpose":
        """Without the columns that the policy no longer releases, and with a first choice of groups."""
        listed = Policy.load(document).with_role("sensitive", "quasi", "other")
        names = {column.name for column in listed}
        by = _first_groups(listed) if self.by is None else [name for name in self.by if name in names]
        outcome, mean, median = (name if name in names else "" for name in (self.outcome, self.mean, self.median))
        return replace(self, by=tuple(by), outcome=outcome, mean=mean, median=median)

    @property
    def l(self) -> int | None:  # noqa: E743
        return 2 if self.is_diverse else None

    def amount(self, method: str, document: Document) -> float:
        if method != "release":
            return self.amounts.get(method, METHODS[method].usual[0])
        own = float(total_epsilon(document))
        return own and self.amounts.get(method, own if self.keeps_epsilon else min(own, MODEST_EPSILON))

    def plan(self, method: str, document: Document, amount: float | None = None) -> Plan:
        amount = self.amount(method, document) if amount is None else amount
        keywords: dict[str, Any] = {}
        if method == "kanon":
            keywords = {"k": int(amount), "l": self.l, "bands": self.has_bands}
        elif method == "synth":
            keywords = {"epsilon": amount, "outcome": self.outcome}
        elif method == "aggregate":
            figures = {"count": True, "mean": self.mean, "median": self.median}
            keywords = {"epsilon": amount, "by": list(self.by or ()), "totals": bool(self.by), **figures}
        else:
            document = with_total_epsilon(document, amount)
        given = {name: value for name, value in keywords.items() if value}
        return Plan(method, given, document, self.recipient, self.outcome or None)


def _first_groups(columns: Sequence[Column]) -> list[str]:
    """The shortest list of values, of a sensitive column if there is one."""
    lists = [(c.role != "sensitive", c.domain.size, c.name) for c in columns if isinstance(c.domain, Categories)]
    return [min(lists)[-1]] if lists else []


@dataclass(frozen=True)
class Option:
    """What to expect of one value of k or ε."""

    forecast: explaining.Explanation | None
    problem: str = ""


def amounts(purpose: Purpose, method: str, document: Document, counts: RiskCounts) -> list[float]:
    """The values of k or ε to offer. The chosen one is first."""
    usual = [amount for amount in METHODS[method].usual if method != "kanon" or amount <= counts["people"]]
    if method == "release":  # a policy with no noise has a total of 0, and nothing to scale
        own = float(total_epsilon(document))
        usual = [own, *(amount for amount in usual if amount != round(own))] if own else []
    return list(dict.fromkeys([purpose.amount(method, document), *usual]))


def option(plan: Plan, counts: RiskCounts) -> Option:
    try:
        forecast = plan.forecast(counts)
    except SpsvError as error:
        return Option(None, str(error))
    if forecast and forecast.people_per_value > counts["people"]:
        needed = f"A value from the data is listed only if about {forecast.people_per_value:,} people share it"
        return Option(None, f"{needed}, and the table has {counts['people']:,}. {MORE_PER_VALUE}")
    return Option(forecast)


def recommend(purpose: Purpose, document: Document, counts: RiskCounts, has_failed: bool = False) -> tuple[str, str]:
    """A method that is likely to pass, and why, after docs/choosing.md.

    `has_failed` says that synthetic rows of these very columns did not pass for the public, or that a search did not.
    """
    if purpose.recipient == "controlled":
        return "kanon", "Under an agreement, true rows serve best: every cell can be believed, and no ε is spent."
    if has_failed:
        return "aggregate", f"Rows with these columns did not pass the audit for the public. {FOR_ROWS}"
    policy, people = Policy.load(document), counts["people"]
    columns = len(policy.with_role("quasi", "sensitive", "other"))
    is_small, is_wide = people < PEOPLE_FOR_A_CLEAR_AUDIT, columns > FEW_COLUMNS
    unlikely = f"No rows for the public are likely to pass and be of use, with {people:,} people in {columns} columns"
    try:
        is_mostly_noise = explaining.of_synth(policy, people, METHODS["synth"].usual[0]).is_mostly_noise
    except SpsvError:
        if is_small or is_wide:
            return "aggregate", f"{unlikely}: synthetic rows cannot be made from them. {FOR_ROWS}"
        return "kanon", "Synthetic rows cannot be made from these columns, and true rows can."
    if is_mostly_noise:
        return "aggregate", f"{unlikely}: noise would drown the patterns, and true rows give too much away. {FOR_ROWS}"
    if is_small and is_wide:
        return "aggregate", f"{unlikely}: the audit cannot measure the risk precisely enough. {FOR_ROWS}"
    size = (
        f"But with only {people:,} people, the audit may be unable to show that they are safe, and their ε is spent "
        "even then. Leave out any column from which a sensitive one can be guessed."
        if is_small
        else f"{people:,} people are enough for these columns."
    )
    return "synth", f"The public may know anything about a person, and this guarantee holds whatever they know. {size}"


def total_epsilon(document: Document) -> Decimal:
    """Of all the columns of one row."""
    return ledger.total(column.epsilon or 0 for column in Policy.load(document).columns)


def with_total_epsilon(document: Document, total: float) -> Document:
    """The policy with each column's ε scaled alike, and rounded down so that they add up to `total` at most."""
    before = total_epsilon(document)
    if not before or before == ledger.exact(total):
        return document

    def scaled(epsilon: Any) -> Any:
        if isinstance(epsilon, Mapping):
            return {level: scaled(one) for level, one in epsilon.items()}
        share = ledger.exact(epsilon) * ledger.exact(total) / before
        return float(share.quantize(Decimal(1).scaleb(share.adjusted() - 5), ROUND_FLOOR))

    columns = {
        name: entry | {"epsilon": scaled(entry["epsilon"])} if "epsilon" in entry else entry
        for name, entry in document["columns"].items()
    }
    return document | {"columns": columns}
