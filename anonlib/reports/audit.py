"""The types of the report of `audit` and `harden`. docs/audit.md explains the fields."""

from typing import Any, Literal, NotRequired, TypedDict

Recipient = Literal["public", "controlled"]
Status = Literal["pass", "fail", "unproven", "incomplete", "nothing"]  # only `harden` gives "nothing"
Reason = Literal["privacy", "classes", "control"]
SingledOutBy = Literal["identifier", "row", "pseudonym", "visits", "position", "copy"]
DoubtKind = Literal[
    "pseudonym",
    "order",
    "rare_values",
    "uncounted",
    "epsilon",
    "changed",
    "untrue",
    "small_classes",
    "extra_rows",
    "own_ranges",
    "spellings",
    "weights",
    "interval",
    "stand_ins",
]


class Doubt(TypedDict):
    """One thing that keeps a release from being shown safe. docs/audit.md explains each kind."""

    kind: DoubtKind
    columns: list[str]


class Verdict(TypedDict):
    passed: bool
    status: Status
    reason: Reason | None  # why a release that passes is safe
    doubts: list[Doubt]
    recipient: Recipient
    max_risk: float
    least_crowd: int  # how many people each person must hide among
    people_at_risk: int | None  # None if the count found nobody, but could not rule anybody out
    counted_all: bool  # otherwise more people may be at risk
    picked_out_by: SingledOutBy | None
    smallest_crowd: int | None  # each person hides among at least this many, in the true cells
    unexplained: list[str]
    succeeded: list[str]  # the attacks that are shown to be over the limit
    worst: str
    risk: float
    low: float
    high: float


class AuditedFile(TypedDict):
    files: list[str]  # empty for a table in memory
    bytes: int | None
    sha256: str  # of the files' bytes, or of a table's cells
    release_id: str | None  # from a manifest that matches


class Attack(TypedDict):
    """One attack's result. `anonlib.attacks.result.Result` explains the figures."""

    risk: float
    low: float
    high: float
    success: float | None
    baseline: float | None
    unaided: float | None
    before: float | None
    scope: str
    targets: int
    outsiders: int
    details: dict[str, Any]  # they differ from attack to attack
    error: str | None
    on_individuals: bool
    decides: bool  # for this recipient
    under_limit: bool


class AuditedColumn(TypedDict):
    name: str
    role: str
    known: bool
    done: str
    loss: float | None  # None where the cells are not known to come from the true ones
    follows_from: list[str]  # the known columns from which it can be worked out
    bits_before: float
    bits: float


class RuleFigures(TypedDict, total=False):
    """These are absent for a rule that is true of too few people to report."""

    d_risk: dict[str, float | None]  # P(then | if) in the original, the release and the synthetic table
    people: int  # for whom the rule is true
    support_difference: int  # between that number and the one that the synthetic table suggests
    recovered: float | None  # the share of them whose record turns up in the filled-in release


RuleText = TypedDict("RuleText", {"if": dict[str, str], "then": dict[str, str]})


class EvaluatedRule(RuleText, RuleFigures):
    pass


class Rules(TypedDict):
    mined: bool
    list: list[EvaluatedRule]


class Distances(TypedDict):
    one_way: float
    two_way: float
    by_column: dict[str, float]


class SmallGroup(TypedDict):
    column: str
    value: str
    people: int
    kept: float  # the share of them who still carry the label


class Coefficient(TypedDict):
    column: str
    value: str | None  # None for a number, whose coefficient is per standard deviation
    original: float
    margin: float  # of the original's 95% interval
    release: float
    clear: bool  # the original's interval excludes 0
    kept: bool  # the release's coefficient lies within that interval


class Regression(TypedDict):
    column: str
    kind: Literal["logistic", "linear"]
    event: str | None  # the value whose odds a logistic regression gives
    terms: list[Coefficient]


class BrokenRule(TypedDict):
    """Something that always holds in the original, and the share of released rows that break it."""

    kind: Literal["order", "combination"]
    columns: list[str]  # for an order, the lower one first
    is_date: bool
    share: float


class ModelScores(TypedDict):
    accuracy: float
    precision: float
    recall: float
    f1: float
    auc: float | None


class ModelComparison(TypedDict):
    """The same model, trained on the release and on the original, and tested on real people."""

    column: str
    auc_margin: float  # half the width of a 95% interval
    tested_on: str
    release: ModelScores
    original: ModelScores


class Utility(TypedDict):
    useless: bool
    broken_rules: list[BrokenRule]
    small_groups: list[SmallGroup]
    regression: Regression | None  # with `outcome` only
    information_loss: float
    loss_measure: Literal["cells", "pairs"]
    distance: Distances
    model: ModelComparison | None


class SearchSettings(TypedDict):
    k: int | None
    l: int | None  # noqa: E741
    entropy: float | None
    epsilon: float | None
    fuse: float
    synth: bool


class SearchCandidate(SearchSettings):
    risk: float
    high: float
    worst: str
    passed: bool
    status: Status
    people_at_risk: int | None
    information_loss: float
    confirmed: bool | None


class Search(TypedDict):
    settings: SearchSettings
    candidates: list[SearchCandidate]


class AuditDocument(TypedDict):
    """The content of report.json."""

    report_version: int
    created: str
    spsv: str
    release: AuditedFile | None  # None if `harden` wrote no release
    verdict: Verdict
    attacks: dict[str, Attack]
    baseline: Literal["control", "synthetic"]
    background: dict[str, Any]
    people: int
    targets: int  # how many of them were attacked, apart from the extra ones who stand out
    control_people: int | None
    rows: int
    kind: str | None  # the command that made the release, if a manifest matches it
    guarantee: str  # the manifest's; empty if no manifest matches the release
    epsilon: float | None
    total_epsilon: float | None  # for one person: with the domains, and with any earlier releases
    smallest_class: int
    columns: list[AuditedColumn]
    rules: Rules
    utility: Utility
    notes: list[str]
    advice: list[str]
    search: NotRequired[Search]  # from `harden` only
