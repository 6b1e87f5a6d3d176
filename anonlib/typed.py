"""The types of the Python API: the tables that it takes, and the manifests and reports that it returns.

Tables are described by their methods. A type checker takes a class from a library that is absent, or has no stubs,
for `Any`, and one such class in a signature would let every argument through.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, NotRequired, Protocol, TypedDict, TypeVar


class PandasFrame(Protocol):
    def itertuples(self) -> object: ...


class ArrowTable(Protocol):
    def to_batches(self) -> object: ...


class PolarsFrame(Protocol):
    """A DataFrame or a LazyFrame."""

    def lazy(self) -> object: ...


class SparkFrame(Protocol):
    def isLocal(self) -> object: ...  # noqa: N802


class ArrowBatch(Protocol):
    def to_struct_array(self) -> object: ...
    def serialize(self) -> object: ...


class ArrowStream(Protocol):
    """Any other table that can hand over Arrow data."""

    def __arrow_c_stream__(self) -> object: ...


FilePath = str | PathLike[str]
Frame = PandasFrame | ArrowTable | PolarsFrame | SparkFrame
SparkFrameT = TypeVar("SparkFrameT", bound=SparkFrame)
FrameT = TypeVar("FrameT", bound=Frame)
FrameT_co = TypeVar("FrameT_co", bound=Frame, covariant=True)
Batches = ArrowBatch | Sequence[ArrowBatch]
Input = FilePath | Frame | ArrowBatch | ArrowStream
Inputs = Input | Sequence[Input]


class Diversity(TypedDict):
    l: int | None  # noqa: E741
    entropy: float | None
    t: float | None


class Criteria(Diversity):
    k: int


class ClassSizes(TypedDict):
    min: int
    median: float
    mean: float
    max: int
    histogram: dict[str, int]


class CheckReport(Criteria):
    """What `check` returns and `spsv check` prints. docs/commands.md explains each field."""

    prosecutor_risk: float
    journalist_risk: float
    marketer_risk: float
    ncp: float | None
    rows: int
    suppressed: int
    classes: int
    unit: Literal["people", "rows"]
    class_sizes: ClassSizes
    quasi: list[str]
    sensitive: dict[str, Diversity]
    single_value: NotRequired[dict[str, int]]  # this and the next are absent from early manifests
    weight_group: NotRequired[int | None]
    suppressed_class: Criteria | None
    ncp_by_column: dict[str, float | None]
    unreadable_cells: dict[str, int]
    gate: dict[str, float | dict[str, float]]
    failures: list[str]
    notes: list[str]
    passed: bool
    version: int


class ResultFile(TypedDict):
    name: str
    fingerprint: str


class HardenedWith(TypedDict):
    max_risk: float
    recipient: NotRequired[Literal["public", "controlled"]]  # absent from early manifests
    fuse: float


class ListChoice(TypedDict):
    """How a column's categories were chosen. The shares are of its filled cells, and come from noisy counts."""

    threshold: int
    other: str  # "" if too few people have rare values to fill a category
    other_share: float
    prefix_share: float


class ChosenDomains(TypedDict):
    epsilon: float
    delta: float
    rho: NotRequired[float]
    mechanism: str
    chosen: list[str]
    lists: dict[str, ListChoice]
    left_out: list[str]


class _Manifest(TypedDict):
    manifest_version: int
    release_id: str
    key_fingerprint: NotRequired[str | None]  # absent from early manifests
    created: str
    versions: dict[str, str]
    rows: int
    header: list[str]
    domains_from_data: NotRequired[list[str]]  # absent from early manifests
    domains: NotRequired[ChosenDomains]  # if any were chosen privately
    policy: dict[str, Any]
    guarantee: str
    epsilon: float | None
    file: NotRequired[ResultFile]
    checksum: NotRequired[str]  # absent from early manifests, and from those that a cluster wrote


class _RowsManifest(_Manifest):
    columns: dict[str, dict[str, Any]]  # each has `role` and `what`; the rest depends on its mechanism or treatment
    rows_per_person: int
    row_rule: NotRequired[str]  # absent from early manifests
    hardened: NotRequired[HardenedWith]


class RunningTotal(TypedDict):
    """What a chain of releases under `after` has spent so far."""

    releases: int
    epsilon: float
    domain_epsilon: float
    domain_delta: float


class ReleaseManifest(_RowsManifest):
    kind: Literal["release"]
    running_total: NotRequired[RunningTotal]
    left_out_weight: NotRequired[str]  # the survey weight, if the policy had one
    not_covered: list[str]
    epsilon_by_level: NotRequired[dict[str, float]]


class PaperMethod(TypedDict):
    cleaned: bool
    k_holds_over: list[str]
    outside_k: list[str]
    noise: dict[str, dict[str, Any]]
    epsilon_per_row: float | None
    guarantee: str


class KanonManifest(_RowsManifest):
    kind: Literal["kanon"]
    method: Literal["local", "paper"]
    criteria: dict[str, float | dict[str, float]]
    recoding: NotRequired[Literal["bands", "means"]]
    mostly_suppressed: bool
    check: CheckReport
    paper: NotRequired[PaperMethod]


class AggregateNoise(TypedDict):
    of: str
    mechanism: str
    epsilon: float
    sensitivity: float  # L1 for Laplace noise, and L2 for Gaussian
    scale: float
    unit: float
    rho: NotRequired[float]


class AggregateSelection(TypedDict):
    of: str
    epsilon: float


class AggregateManifest(_Manifest):
    kind: Literal["aggregate"]
    by: list[str]
    delta: float
    neighbours: str
    groups_per_person: int
    rows_per_group: int
    max_groups: int | None
    min_count: NotRequired[int | None]  # absent from early manifests
    survey_weight: NotRequired[str | None]  # absent from early manifests
    threshold: int | None
    mechanism: str
    noise: list[AggregateNoise]
    selections: list[AggregateSelection]
    totals: bool
    confidence: float
    person: str | None
    derived: dict[str, str]


class SynthStep(TypedDict):
    step: Literal["measure", "select"]
    columns: list[str]
    cells: int
    scale: str  # an exact fraction: σ of a measurement. A step's ρ is 1 / (2 scale²)
    rho: float


class SynthManifest(_Manifest):
    kind: Literal["synth"]
    delta: float
    rho: float
    neighbours: str
    person: str | None
    row_rule: str
    outcome: str | None
    survey_weight: NotRequired[str | None]  # absent from early manifests
    weight_cap: NotRequired[float | None]  # the weight that counted as one person. Larger ones were trimmed to it
    estimated_people: int
    too_small: bool
    steps: list[SynthStep]
    hardened: NotRequired[HardenedWith]


Manifest = ReleaseManifest | KanonManifest | AggregateManifest | SynthManifest


Status = Literal["pass", "fail", "unproven", "incomplete"]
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
    status: Literal["pass", "fail", "unproven", "incomplete", "nothing"]
    reason: Reason | None  # why a release that passes is safe
    doubts: list[Doubt]
    recipient: Literal["public", "controlled"]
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


class Rules(TypedDict):
    mined: bool
    list: list[dict[str, Any]]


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


class Utility(TypedDict):
    useless: bool
    broken_rules: list[BrokenRule]
    small_groups: list[SmallGroup]
    regression: Regression | None  # with `outcome` only
    information_loss: float
    loss_measure: Literal["cells", "pairs"]
    distance: Distances
    model: dict[str, Any] | None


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
