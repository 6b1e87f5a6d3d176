"""`anonlib.audit`, and the run that it shares with `spsv audit`."""

from collections.abc import Callable
from typing import Any, Protocol

import pyarrow as pa

from anonlib.attacks.auditor import ATTACKS, Auditor, population_for_saved_generator
from anonlib.attacks.options import AuditOptions
from anonlib.attacks.report.document import AuditReport, build_document
from anonlib.attacks.rules import load_rules
from anonlib.attacks.tables.population import Population, read_population
from anonlib.attacks.tables.published import identify, read_published
from anonlib.attacks.tables.release import ParsedRelease, read_release
from anonlib.attacks.tables.tracing import trace
from anonlib.engine.frames import inputs_of
from anonlib.engine.functions import P, with_keywords
from anonlib.io.manifest import places_of
from anonlib.io.readers import files
from anonlib.io.writers import refuse_overwriting
from anonlib.policy import Policy, PolicyLike
from anonlib.privacy.keys import Keys
from anonlib.reports.audit import Recipient
from anonlib.reports.pages import ReportFolder
from anonlib.typed import Inputs
from anonlib.util.progress import Progress


class AuditFunction(Protocol[P]):
    def __call__(
        self, original: Inputs, release: Inputs, policy: PolicyLike, *args: P.args, **kwargs: P.kwargs
    ) -> AuditReport: ...


def _returns_audit(kind: Callable[P, AuditOptions]) -> Callable[[Callable[..., AuditReport]], AuditFunction[P]]:
    return with_keywords(kind)


@_returns_audit(AuditOptions)
def audit(original: Inputs, release: Inputs, policy: PolicyLike, *, options: AuditOptions) -> AuditReport:
    """Attack `release`, which was made from `original`. A table is pandas, Arrow, polars, a path, or a list of them.

    Returns the content of report.json as a dict, which also has `passed`, `summary()` and `html()`. With `out`,
    report.json and report.html are written to that folder.
    """
    return run(original, release, Policy.load(policy), options)


def run(original: Any, release: Any, policy: Policy, options: AuditOptions) -> AuditReport:
    folder = None if options.out is None else ReportFolder(options.out)
    release = files.expand(inputs_of(release))
    refuse_overwriting(
        [*(folder.files if folder else ()), options.save_generator],
        [original, release, places_of(release), policy.files, options.key_file, *options.inputs],
    )
    keys = None if options.key_file is None else Keys.make(options.key_file)

    with Progress("audit", options.progress) as progress:
        progress.show("reading")
        original = files.expand(inputs_of(original))
        control = None if options.control is None else files.expand(inputs_of(options.control))
        population, parsed = read_tables(original, release, control, policy, options.recipient, keys)
        rules = None if options.rules is None else load_rules(options.rules, population)
        generator_population = population_for_saved_generator(original, control, policy, options)
        auditor = Auditor(population, options, progress.show, generator_population)

        progress.show("attacking the release")
        findings = auditor.examine(parsed, ATTACKS)
        report = AuditReport(build_document(auditor, findings, identify(release, parsed.published), rules))
    if folder:
        folder.write(report)
    return report


def read_tables(
    original: Any, release: Any, control: Any, policy: Policy, recipient: Recipient, keys: Keys | None = None
) -> tuple[Population, ParsedRelease]:
    """Read the release first, because its columns and its manifest decide how the original is encoded."""
    original = files.expand(inputs_of(original))
    published = trace(read_published(release, policy), original, keys)
    population = read_population(published.policy, original, control, published, recipient).released_as(published)
    pa.default_memory_pool().release_unused()  # Arrow would otherwise keep the memory of both tables' text
    return population, read_release(published, population)
