"""Finding a release that passes: search by attacking one half of the people, and confirm by attacking the other.

The search keeps the candidates that happened to look safe, so its own figures are too low. The other half of the people
played no part in that choice, and gives unbiased figures.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, cast

import pyarrow as pa

from anonlib import attacks
from anonlib.attacks import Auditor, Findings, ParsedRelease, Population
from anonlib.domains import NothingClear
from anonlib.engine.frames import inputs_of
from anonlib.errors import InputError, PolicyError
from anonlib.hardening import recipes
from anonlib.hardening.options import HardenOptions, Kind
from anonlib.hardening.recipes import Recipe
from anonlib.hardening.search import Candidate, Search
from anonlib.io import checksums
from anonlib.io.readers import files
from anonlib.policy import Policy
from anonlib.privacy import ledger
from anonlib.privacy.keys import Keys
from anonlib.privacy.reidentification import least_crowd
from anonlib.reports.audit import AuditDocument, SearchCandidate, SearchSettings
from anonlib.reports.manifests import HardenedWith, KanonManifest, ReleaseManifest, SynthManifest
from anonlib.util.arguments import Argument

HardenedManifest = ReleaseManifest | KanonManifest | SynthManifest

SEARCH_HALF, CONFIRMATION_HALF = 0, 1
MAX_CONFIRMATIONS = 6
CHOICE_CAVEAT = (
    "These settings were chosen, and this draw of the noise was accepted, by attacks that read the original. "
    "Epsilon covers the noise under these settings; it does not cover that choice."
)
FUSED_CAVEAT = "Some rows are synthetic. Every figure of k, l and entropy counts the real people alone."
NO_NOISE_NOTE = "This release is k-anonymous, and the policy's ε does not hold for it, as --only kanon asked."


class Hardener:
    def __init__(
        self, inputs: Sequence[Any], policy: Policy, options: HardenOptions, progress: Callable[[str], None]
    ) -> None:
        if not policy.with_role("sensitive"):
            raise PolicyError('The attacks need a sensitive column to aim at. Give a column role = "sensitive".')
        # A policy's ε is given up only if `only` says so.
        kind: Kind = options.only or ("noise" if policy.has_noise else "kanon")
        self._policy = policy.without_noise() if kind == "kanon" else policy
        self._options, self._progress = options, progress
        self._inputs = files.expand(inputs)
        # With one release id, all candidates hold the same rows of each person. Their noise differs with their ε.
        self._keys = Keys.make(options.key_file)
        self._control = None if options.control is None else files.expand(inputs_of(options.control))
        self._population = self._read_population(self._policy)
        self._deciding_attacks = attacks.DECIDING[options.recipient]
        self._auditor: Auditor | None = None
        self._last_refusal = ""  # why a candidate could not be made

        if options.fuse:
            recipes.check_fusable(kind, self._population)
        if options.rules is not None:  # a faulty file is refused before the search
            attacks.load_rules(options.rules, self._population)
        ladders = self._ladders(kind)
        # Synthetic rows belong to nobody, so only the distance of distributions can compare them with noised rows.
        self._measures_pairs = kind == "synth" or (kind == "noise" and len(ladders) > 1)
        self._search = Search(ladders, self._attempt, weakest_first=options.recipient == "controlled")

    def run(self) -> tuple[pa.Table | None, HardenedManifest | None, AuditDocument]:
        """The release that passed with its manifest, or None for both, and the report."""
        for attempt, candidate in enumerate(islice(self._search.proposals(), MAX_CONFIRMATIONS)):
            self._progress(f"confirming {self._name(candidate.recipe, candidate.manifest)}")
            auditor, release = self._read(candidate.table, candidate.manifest)
            # Alpha halves with each attempt on these people, so the sum over all attempts stays under 2 * ALPHA = 5%.
            findings = auditor.examine(release, attacks.ATTACKS, CONFIRMATION_HALF, attacks.ALPHA / 2**attempt)
            # What is published as passing must also pass a later `spsv audit`, which samples from all the people.
            candidate.confirmed = (
                findings.verdict["passed"] and auditor.examine(release, self._deciding_attacks).verdict["passed"]
            )
            if candidate.confirmed:
                manifest = cast(HardenedManifest, candidate.manifest)
                return candidate.table, manifest, self._report(candidate, auditor, findings)

        safest = self._search.safest
        if safest is None:
            cause = self._last_refusal or f"To see why, try kanon with {Argument('l', 2)}."
            raise InputError(f"No candidate release could be made from this table. {cause}")
        auditor, release = self._read(safest.table, safest.manifest)
        return None, None, self._report(safest, auditor, auditor.examine(release, attacks.ATTACKS, CONFIRMATION_HALF))

    def _ladders(self, kind: Kind) -> list[list[Recipe]]:
        policy, options = self._policy, self._options
        if kind == "kanon":
            return recipes.kanon_ladders(self._population.original.people, least_crowd(options.max_risk))
        if kind == "synth":
            return [recipes.synthetic_ladder(policy, options.outcome)]
        ladders = [recipes.noise_ladder(policy)]
        if options.only is None:
            with suppress(PolicyError, ledger.BudgetError):  # synthetic rows are tried too, where they are possible
                ladders.insert(0, recipes.synthetic_ladder(policy, options.outcome))
        return ladders

    def _attempt(self, recipe: Recipe) -> Candidate | None:
        """Make a candidate, and attack it through the search's half of the people. None if it cannot be made."""
        try:
            made = recipes.make(recipe, self._inputs, self._policy, self._keys)
        except NothingClear as refusal:  # domains may still be found at a larger ε, or for another kind of release
            self._last_refusal = str(refusal)
            return None
        if made is None or made.manifest is None:
            return None
        table = recipes.fuse(made.table, self._population, self._options.fuse) if self._options.fuse else made.table
        manifest = self._amended(made.manifest, table)

        self._progress(f"attacking {self._name(recipe, manifest)}")
        auditor, release = self._read(table, manifest)
        findings = auditor.examine(release, self._deciding_attacks, SEARCH_HALF)
        loss = None if self._measures_pairs else attacks.cell_loss(release, auditor.population, findings.count)
        if loss is None:
            loss = attacks.pair_distance(release, auditor.population)
        return Candidate(recipe, table, manifest, loss, findings.verdict)

    def _amended(self, manifest: dict[str, Any], table: pa.Table) -> dict[str, Any]:
        """The manifest, with what hardening changes about its guarantee. Measured risks are private, and stay out."""
        options, guarantee = self._options, [manifest["guarantee"]]
        if manifest.get("epsilon"):
            guarantee.append(CHOICE_CAVEAT)
        if options.fuse:
            guarantee.append(FUSED_CAVEAT)
        hardened: HardenedWith = {"max_risk": options.max_risk, "recipient": options.recipient, "fuse": options.fuse}
        return manifest | {
            "rows": table.num_rows,
            "guarantee": " ".join(guarantee),
            "hardened": hardened,
            "checksum": checksums.of_table(table),
        }

    def _read_population(self, policy: Policy) -> Population:
        population = attacks.read_population(policy, self._inputs, self._control, recipient=self._options.recipient)
        return population.selected(self._keys.release_id)

    def _read(self, table: pa.Table | None, manifest: dict[str, Any]) -> tuple[Auditor, ParsedRelease]:
        """A candidate as a later audit would read it. The attacker is trained again only if its domains differ."""
        assert table is not None
        table = table.replace_schema_metadata({"manifest": json.dumps(manifest)})
        published = attacks.trace(attacks.read_published(table, self._policy), self._inputs)
        domains = _domains(published.policy)
        if self._auditor is None or _domains(self._auditor.population.policy) != domains:
            has_own_domains = domains != _domains(self._policy)
            population = self._read_population(published.policy) if has_own_domains else self._population
            generator_population = attacks.population_for_saved_generator(
                self._inputs, self._control, self._policy, self._options
            )
            self._auditor = Auditor(population, self._options, self._progress, generator_population)
        return self._auditor, attacks.read_release(published, self._auditor.population)

    def _settings(self, recipe: Recipe, manifest: dict[str, Any]) -> SearchSettings:
        return {
            "k": recipe.k,
            "l": recipe.l,
            "entropy": recipe.entropy,
            "epsilon": manifest.get("epsilon"),
            "fuse": self._options.fuse,
            "synth": bool(recipe.synth),
        }

    def _name(self, recipe: Recipe, manifest: dict[str, Any]) -> str:
        return attacks.search_settings(self._settings(recipe, manifest))

    def _entry(self, candidate: Candidate) -> SearchCandidate:
        verdict = candidate.verdict
        return {
            **self._settings(candidate.recipe, candidate.manifest),
            "risk": verdict["risk"],
            "high": verdict["high"],
            "worst": verdict["worst"],
            "passed": verdict["passed"],
            "status": verdict["status"],
            "people_at_risk": verdict["people_at_risk"],
            "information_loss": candidate.loss,
            "confirmed": candidate.confirmed,
        }

    def _report(self, subject: Candidate, auditor: Auditor, findings: Findings) -> AuditDocument:
        """The audit's report on `subject`, with the story of the search."""
        file = attacks.identify(subject.table, findings.context.release.published) if subject.confirmed else None
        rules = None if self._options.rules is None else attacks.load_rules(self._options.rules, auditor.population)
        document = attacks.build_document(auditor, findings, file, rules)
        by_loss = sorted(self._search.candidates, key=lambda candidate: candidate.loss)
        document["search"] = {
            "settings": self._settings(subject.recipe, subject.manifest),
            "candidates": [self._entry(candidate) for candidate in by_loss],
        }
        if not subject.confirmed:
            document["verdict"].update({"passed": False, "status": "nothing", "reason": None})
        elif subject.recipe.k and self._policy.has_noise:
            document["notes"].append(NO_NOISE_NOTE)
        document["advice"] = attacks.advise(document)
        return document


def _domains(policy: Policy) -> list[tuple[object, ...]]:
    """All that decides how the original is encoded."""
    return [(column.domain, column.hierarchy, column.blank, column.treat) for column in policy.columns]
