"""A whole hardening: search on one half of the people, confirm on the other, charge the ledger, publish."""

import json
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic, cast

import pyarrow as pa

from anonlib.attacks import rules
from anonlib.attacks import run as audit
from anonlib.attacks.report import words
from anonlib.attacks.report.advice import advise
from anonlib.attacks.report.files import AuditReport
from anonlib.attacks.result import ALPHA
from anonlib.attacks.tables.population import Population, read_population
from anonlib.attacks.tables.published import identify, identify_files, read_published
from anonlib.attacks.tables.release import ParsedRelease, read_release
from anonlib.attacks.tables.tracing import trace
from anonlib.attacks.utility.columns import cell_loss
from anonlib.attacks.utility.of_release import pair_distance
from anonlib.attacks.verdict import DECIDING
from anonlib.domains import NothingClear
from anonlib.engine.frames import inputs_of
from anonlib.errors import InputError, OutputError, PolicyError
from anonlib.hardening import fusing, recipes
from anonlib.hardening.recipes import Recipe
from anonlib.hardening.search import Candidate, Search
from anonlib.io import checksums
from anonlib.io.manifest import places
from anonlib.io.readers import files
from anonlib.io.writers import write_table
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.privacy.reidentification import least_crowd
from anonlib.reports.manifests import KanonManifest, ReleaseManifest, SynthManifest
from anonlib.reports.pages import ReportFolder
from anonlib.typed import FrameT_co
from anonlib.util.arguments import Argument

SEARCH, CONFIRM = 0, 1  # halves of the people
MOST_CONFIRMATIONS = 6
RELEASE = "release.csv"
CHOICE = (
    "These settings were chosen, and this draw of the noise was accepted, by attacks that read the original. "
    "Epsilon covers the noise under these settings; it does not cover that choice."
)
NO_NOISE = "This release is k-anonymous, and the policy's ε does not hold for it, as --only kanon asked."
FUSED = "Some rows are synthetic. Every figure of k, l and entropy counts the real people alone."


@dataclass
class Hardened(Generic[FrameT_co]):
    """`release` is None if nothing passed, and `report` then describes the safest candidate."""

    release: FrameT_co | None
    manifest: ReleaseManifest | KanonManifest | SynthManifest | None
    report: AuditReport

    @property
    def passed(self) -> bool:
        return self.report.passed

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


class Hardener:
    def __init__(
        self,
        inputs: Sequence[Any],
        control: Any,
        policy: Policy,
        settings: audit.Settings,
        only: str | None,
        fuse: float,
        key_file: str | os.PathLike[str] | None,
        tell: audit.Tell,
    ) -> None:
        if not policy.with_role("sensitive"):
            raise PolicyError('The attacks need a secret to go for. Give a column role = "sensitive".')
        kind = recipes.family(policy, only)
        self._policy = policy.without_noise() if kind == "kanon" else policy
        self._inputs, self._settings, self._tell, self._fuse = files.expand(inputs), settings, tell, fuse
        # One release id gives all candidates the same rows of each person. Their draws differ with their settings.
        self._keys = Keys.make(key_file)
        self._control = None if control is None else files.expand(inputs_of(control))
        self._population, self._deciding = self._read_population(self._policy), DECIDING[settings.recipient]
        self._auditor: audit.Auditor | None = None
        fusing.check(fuse, kind, self._population)
        if settings.rules is not None:  # a faulty file is refused before the search
            rules.load(settings.rules, self._population)
        ladders = recipes.ladders(self._policy, self._population.original.people, kind, least_crowd(settings.max_risk))
        self._by_pairs, self._last_refusal = False, ""
        if kind == "synth" or (kind == "noise" and not only):
            with nullcontext() if only else suppress(PolicyError, ledger.BudgetError):
                ladders.insert(0, recipes.synthetic_ladder(policy, settings.outcome))
                self._by_pairs = True  # the one measure of loss that suits both kinds
        self._search = Search(ladders, self._attempt, hopeful=settings.recipient == "controlled")

    def run(self) -> Hardened[pa.Table]:
        for look, candidate in enumerate(islice(self._search.proposals(), MOST_CONFIRMATIONS)):
            self._tell(f"confirming {self._name(candidate)}")
            auditor, release = self._read(candidate)
            # Alpha halves with each look at these people, so the sum over all looks stays under 2 * ALPHA = 5%.
            findings = auditor.examine(release, audit.ATTACKS, CONFIRM, ALPHA / 2**look)
            # What is published as passing must also pass a later `spsv audit`, which samples all the people.
            verdict = findings.verdict
            if verdict["passed"]:
                verdict = auditor.examine(release, self._deciding).verdict
            candidate.confirmed = verdict["passed"]
            if candidate.confirmed:
                manifest = cast(ReleaseManifest | KanonManifest | SynthManifest, candidate.manifest)
                return Hardened(candidate.table, manifest, self._report(candidate, auditor, findings))
        safest = self._search.safest
        if safest is None:
            cause = self._last_refusal or f"To see why, try kanon with {Argument('l', 2)}."
            raise InputError(f"No candidate release could be made from this table. {cause}")
        auditor, release = self._read(safest)
        return Hardened(None, None, self._report(safest, auditor, auditor.examine(release, audit.ATTACKS, CONFIRM)))

    def _attempt(self, recipe: Recipe) -> Candidate | None:
        try:
            made = recipes.make(recipe, self._inputs, self._policy, self._keys)
        except NothingClear as refusal:  # at a larger ε, or with the other kind of release, there may be domains
            self._last_refusal = str(refusal)
            return None
        if made is None or made.manifest is None:
            return None
        table, manifest = made.table, made.manifest
        if self._fuse:
            table = fusing.fuse(table, self._population, self._fuse)
        candidate = Candidate(recipe, table, self._amended(manifest, table), 0.0, {})
        self._tell(f"attacking {self._name(candidate)}")
        auditor, release = self._read(candidate)
        findings = auditor.examine(release, self._deciding, SEARCH)
        loss = None if self._by_pairs else cell_loss(release, auditor.population, findings.count)
        loss = pair_distance(release, auditor.population) if loss is None else loss
        return replace(candidate, loss=loss, verdict=dict(findings.verdict))

    def _amended(self, manifest: dict[str, Any], table: pa.Table) -> dict[str, Any]:
        """The manifest, with what hardening changes about its guarantee. Measured risks are data, and stay out."""
        added = [CHOICE] * bool(manifest.get("epsilon")) + [FUSED] * bool(self._fuse)
        guarantee = " ".join([manifest["guarantee"], *added])
        hardened = {"max_risk": self._settings.max_risk, "recipient": self._settings.recipient, "fuse": self._fuse}
        changes = {"rows": table.num_rows, "guarantee": guarantee, "hardened": hardened}
        return manifest | changes | {"checksum": checksums.of_table(table)}

    def _read_population(self, policy: Policy) -> Population:
        population = read_population(policy, self._inputs, self._control, recipient=self._settings.recipient)
        return population.selected(self._keys.release_id)

    def _read(self, candidate: Candidate) -> tuple[audit.Auditor, ParsedRelease]:
        """The candidate as a later audit reads it. The attacker is trained again only if it has other domains."""
        assert candidate.table is not None
        table = candidate.table.replace_schema_metadata({"manifest": json.dumps(candidate.manifest)})
        published = trace(read_published(table, self._policy), self._inputs)
        if self._auditor is None or _domains(self._auditor.population.policy) != _domains(published.policy):
            has_own = _domains(published.policy) != _domains(self._policy)
            population = self._read_population(published.policy) if has_own else self._population
            stated = audit.stated_population(self._inputs, self._control, self._policy, self._settings)
            self._auditor = audit.Auditor(population, self._settings, self._tell, stated)
        return self._auditor, read_release(published, self._auditor.population)

    def _describe(self, candidate: Candidate) -> dict[str, Any]:
        recipe, epsilon = candidate.recipe, candidate.manifest.get("epsilon")
        criteria = {"k": recipe.k, "l": recipe.l, "entropy": recipe.entropy}
        return criteria | {"epsilon": epsilon, "fuse": self._fuse, "synth": bool(recipe.synth)}

    def _name(self, candidate: Candidate) -> str:
        return words.recipe(self._describe(candidate))

    def _report(self, subject: Candidate, auditor: audit.Auditor, findings: audit.Findings) -> AuditReport:
        file = identify(subject.table, findings.context.release.published) if subject.confirmed else None
        given = None if self._settings.rules is None else rules.load(self._settings.rules, auditor.population)
        report = AuditReport(auditor.report(findings, file, given, self._tell))
        candidates = [
            self._describe(candidate)
            | {key: candidate.verdict[key] for key in ("risk", "high", "worst", "passed", "status", "people_at_risk")}
            | {"information_loss": candidate.loss, "confirmed": candidate.confirmed}
            for candidate in sorted(self._search.candidates, key=lambda candidate: candidate.loss)
        ]
        report["search"] = {"settings": self._describe(subject), "candidates": candidates}
        if not subject.confirmed:
            report["verdict"].update({"passed": False, "status": "nothing", "reason": None})
        elif subject.recipe.k and self._policy.has_noise:
            report["notes"].append(NO_NOISE)
        report["advice"] = advise(report)
        return report


def _domains(policy: Policy) -> list[tuple[object, ...]]:
    return [(column.domain, column.hierarchy, column.blank, column.treat) for column in policy.columns]


def check_folder(folder: ReportFolder) -> None:
    """Refuse a folder that holds a release, which would be lost or left beside a report that is not about it."""
    for path in (folder.path / RELEASE, *places(folder.path / RELEASE)):
        if path.exists():
            raise OutputError(f"{folder.path} already holds a {path.name}. Name another folder, or move it away.")


def publish(result: Hardened[pa.Table], policy: Policy, folder: ReportFolder | None) -> None:
    """Write the report and any release that passed. The ledger is charged for that only once all files are ready."""
    with folder.staged() if folder else nullcontext() as stage:
        if stage and result.manifest is not None:
            write_table(result.release, stage / RELEASE, dict(result.manifest))
            # The report is signed for one file, so it names the file as written and not the table in memory.
            written = identify_files(files.expand([stage / RELEASE]), result.manifest["release_id"])
            result.report["release"] = written | {"files": [RELEASE]}
        if folder and stage:
            folder.put(result.report, stage)
        if result.manifest is None:
            return
        if result.manifest["epsilon"]:
            ledger.charge(policy, _cost(result.manifest), result.manifest["release_id"])


def _cost(manifest: ReleaseManifest | KanonManifest | SynthManifest) -> ledger.Cost:
    """A synthetic table's ε includes its choice of domains, and a noised release states that apart."""
    if manifest["kind"] == "synth":
        return ledger.Cost("harden", manifest["epsilon"] or 0, manifest["delta"])
    if (domains := manifest.get("domains")) is None:
        return ledger.Cost("harden", manifest["epsilon"] or 0)
    return ledger.Cost("harden", ledger.total([manifest["epsilon"] or 0, domains["epsilon"]]), domains["delta"])
