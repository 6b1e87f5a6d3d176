"""The types of each command's manifest, and of the report of `check`, which `kanon`'s manifest holds."""

from typing import Any, Literal, NotRequired, TypedDict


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
    other: str  # "" if a release has too few people with rare values to fill a category
    other_share: float  # 0 if it is not clear of the noise
    prefix_share: float


class ChosenDomains(TypedDict):
    epsilon: float
    delta: float
    rho: NotRequired[float]
    mechanism: str
    chosen: list[str]
    lists: dict[str, ListChoice]
    left_out: list[str]


class _CommonFields(TypedDict):
    manifest_version: int
    release_id: str
    key_fingerprint: NotRequired[str | None]  # absent from early manifests
    created: str
    versions: dict[str, str]
    rows: int
    header: list[str]
    domains_from_data: NotRequired[list[str]]  # absent from early manifests
    policy: dict[str, Any]


class ManifestHead(_CommonFields):
    """What `records.manifest_parts.head` fills in. Each manifest's own type narrows `kind`."""

    kind: str


class _Manifest(_CommonFields):
    domains: NotRequired[ChosenDomains]  # if any were chosen privately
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
    table: NotRequired[str | None]  # of histories; None for the numbers of rows, if there is no table of people


class SynthOrder(TypedDict):
    low: str
    high: str
    stated: bool  # in the policy; otherwise it was found in noisy counts
    follows: str | None  # the one of the two, if any, that was drawn as the other and their difference


class SynthManifest(_Manifest):
    kind: Literal["synth"]
    delta: float
    rho: float
    neighbours: str
    person: str | None
    row_rule: str
    outcome: str | None  # the first of `outcomes`
    outcomes: NotRequired[list[str]]  # absent from early manifests, as are the next three
    copies: NotRequired[int]
    order: NotRequired[list[SynthOrder]]
    mostly_noise: NotRequired[list[str]]  # the columns whose distribution is mostly noise
    survey_weight: NotRequired[str | None]  # absent from early manifests
    weight_cap: NotRequired[float | None]  # the weight that counted as one person. Larger ones were trimmed to it
    estimated_people: int
    too_small: bool
    steps: list[SynthStep]
    hardened: NotRequired[HardenedWith]
    # The rest is of synthetic histories. One table's manifest has its own entry of `tables` at the top level too.
    tables: NotRequired[dict[str, dict[str, Any]]]
    table: NotRequired[str]
    invented_keys: NotRequired[list[str]]
    rows_per_person: NotRequired[int]  # the most, chosen privately
    ordered_by: NotRequired[str | None]
    courses: NotRequired[dict[str, Literal["constant", "rising", "strictly rising", "free"]]]


Manifest = ReleaseManifest | KanonManifest | AggregateManifest | SynthManifest
