"""`anonlib.harden`, and the run that it shares with `spsv harden`: search, charge the ledger, and publish."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, overload

import pyarrow as pa

from anonlib.attacks import AuditReport, identify_files
from anonlib.engine.frames import inputs_of, like
from anonlib.engine.functions import P, with_keywords
from anonlib.errors import OutputError
from anonlib.hardening.hardener import HardenedManifest, Hardener
from anonlib.hardening.options import HardenOptions
from anonlib.io.manifest import places
from anonlib.io.readers import files
from anonlib.io.writers import refuse_overwriting, write_table
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy import ledger
from anonlib.reports.pages import ReportFolder
from anonlib.typed import Batches, Frame, FrameT, FrameT_co, Inputs
from anonlib.util.progress import Progress

if TYPE_CHECKING:
    import pandas as pd

RELEASE_FILE = "release.csv"


@dataclass
class Hardened(Generic[FrameT_co]):
    """If nothing passed, `release` and `manifest` are None, and `report` describes the safest candidate."""

    release: FrameT_co | None
    manifest: HardenedManifest | None
    report: AuditReport

    @property
    def passed(self) -> bool:
        return self.report.passed

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


class HardenFunction(Protocol[P]):
    """Its release is the kind of table that it was given, and pandas for a path."""

    @overload
    def __call__(
        self, table: FrameT | Sequence[FrameT], policy: PolicyLike, *args: P.args, **kwargs: P.kwargs
    ) -> Hardened[FrameT]: ...
    @overload
    def __call__(self, table: Batches, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs) -> Hardened[pa.Table]: ...
    @overload
    def __call__(
        self, table: Inputs, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs
    ) -> "Hardened[pd.DataFrame]": ...


def _returns_hardened(kind: Callable[P, HardenOptions]) -> Callable[[Callable[..., Any]], HardenFunction[P]]:
    return with_keywords(kind)


@_returns_hardened(HardenOptions)
def harden(table: Inputs, policy: PolicyLike, *, options: HardenOptions) -> Hardened[Frame]:
    """Find the release of `table` that loses least and passes the audit for this `recipient` and `max_risk`.

    Returns `passed`, `release` (a table of the input's kind, or None), `manifest` and `report`. With `out`, they are
    also written to that folder.
    """
    result = run(table, Policy.load(policy), options)
    if result.passed:
        result.release = like(table, result.release, manifest=result.manifest)
    return result


def run(table: Any, policy: Policy, options: HardenOptions) -> Hardened[pa.Table]:
    folder = None if options.out is None else ReportFolder(options.out)
    if folder:
        _refuse_earlier_release(folder)
    refuse_overwriting(
        [*(folder.files if folder else ()), options.save_generator],
        [table, policy.files, options.key_file, *options.inputs],
    )
    with Progress("harden", options.progress) as progress:
        release, manifest, document = Hardener(inputs_of(table), policy, options, progress.show).run()
    result = Hardened(release, manifest, AuditReport(document))
    _publish(result, policy, folder)
    return result


def _refuse_earlier_release(folder: ReportFolder) -> None:
    """An earlier release would either be lost, or be left beside a report that is not about it."""
    for path in (folder.path / RELEASE_FILE, *places(folder.path / RELEASE_FILE)):
        if path.exists():
            raise OutputError(f"{folder.path} already holds a {path.name}. Name another folder, or move it away.")


def _publish(result: Hardened[pa.Table], policy: Policy, folder: ReportFolder | None) -> None:
    """Write the report, and any release that passed.

    The ledger is charged after the files are ready and before they appear. So a failed write costs no budget, and a
    refused charge publishes nothing.
    """
    if folder is None:
        _charge(policy, result.manifest)
        return
    with folder.staged() as stage:
        if result.manifest is not None:
            write_table(result.release, stage / RELEASE_FILE, dict(result.manifest))
            # The report is signed for one file, so it names the file as written and not the table in memory.
            written = identify_files(files.expand([stage / RELEASE_FILE]), result.manifest["release_id"])
            result.report["release"] = written | {"files": [RELEASE_FILE]}
        folder.put(result.report, stage)
        _charge(policy, result.manifest)


def _charge(policy: Policy, manifest: HardenedManifest | None) -> None:
    if manifest is None or not (epsilon := manifest["epsilon"]):
        return
    if manifest["kind"] == "synth":  # its ε includes its choice of domains
        cost = ledger.Cost("harden", epsilon, manifest["delta"])
    elif (domains := manifest.get("domains")) is not None:  # a noised release states that cost apart
        cost = ledger.Cost("harden", ledger.total([epsilon, domains["epsilon"]]), domains["delta"])
    else:
        cost = ledger.Cost("harden", epsilon)
    ledger.charge(policy, cost, manifest["release_id"])
