"""SP-SV: release a table about people, and show that the release is safe.

Each function takes a pandas, Arrow or polars table and a policy. Every name loads on first use, because a cluster
task imports this package once per split and spill. Type checkers read the imports below instead.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from anonlib.util.lazy import submodules

if TYPE_CHECKING:
    from anonlib import aggregation as aggregation
    from anonlib import anonymity as anonymity
    from anonlib import attacks as attacks
    from anonlib import drafting as drafting
    from anonlib import encoding as encoding
    from anonlib import entropy as entropy
    from anonlib.aggregation.api import aggregate
    from anonlib.anonymity.api import kanon
    from anonlib.anonymity.demands import Unattainable
    from anonlib.attacks.api import audit
    from anonlib.attacks.report.files import AuditReport
    from anonlib.attacks.result import CannotRun
    from anonlib.checking.api import check
    from anonlib.checking.privacy_criteria import CheckFailed
    from anonlib.disclosure.api import risk, risk_counts
    from anonlib.drafting import PolicyDraft, Question, init
    from anonlib.engine.frames import manifest_of, order_by
    from anonlib.errors import InputError, JobError, OutputError, PolicyError, SparkError, SpsvError
    from anonlib.estimation.api import estimate
    from anonlib.hardening.api import harden
    from anonlib.hardening.run import Hardened
    from anonlib.io.readers import UnclosedQuote
    from anonlib.policy import Policy
    from anonlib.privacy.ledger import BudgetError
    from anonlib.releasing.api import release
    from anonlib.synthesis.api import synth
    from anonlib.typed import (
        AggregateManifest,
        AuditDocument,
        CheckReport,
        KanonManifest,
        Manifest,
        ReleaseManifest,
        RiskCounts,
        RiskDocument,
        SynthManifest,
    )

__version__ = "0.1.0"
__all__ = [
    "AggregateManifest",
    "AuditDocument",
    "AuditReport",
    "BudgetError",
    "CannotRun",
    "CheckFailed",
    "CheckReport",
    "PolicyDraft",
    "Hardened",
    "InputError",
    "JobError",
    "KanonManifest",
    "Manifest",
    "OutputError",
    "Policy",
    "PolicyError",
    "Question",
    "ReleaseManifest",
    "RiskCounts",
    "RiskDocument",
    "SparkError",
    "SpsvError",
    "SynthManifest",
    "Unattainable",
    "UnclosedQuote",
    "aggregate",
    "audit",
    "check",
    "estimate",
    "harden",
    "init",
    "kanon",
    "manifest_of",
    "order_by",
    "release",
    "risk",
    "risk_counts",
    "synth",
]

_HOMES = {
    "AggregateManifest": "anonlib.typed",
    "AuditDocument": "anonlib.typed",
    "AuditReport": "anonlib.attacks.report.files",
    "BudgetError": "anonlib.privacy.ledger",
    "CannotRun": "anonlib.attacks.result",
    "CheckFailed": "anonlib.checking.privacy_criteria",
    "CheckReport": "anonlib.typed",
    "PolicyDraft": "anonlib.drafting",
    "Hardened": "anonlib.hardening.run",
    "InputError": "anonlib.errors",
    "JobError": "anonlib.errors",
    "KanonManifest": "anonlib.typed",
    "Manifest": "anonlib.typed",
    "OutputError": "anonlib.errors",
    "Policy": "anonlib.policy",
    "PolicyError": "anonlib.errors",
    "Question": "anonlib.drafting",
    "ReleaseManifest": "anonlib.typed",
    "RiskCounts": "anonlib.typed",
    "RiskDocument": "anonlib.typed",
    "SparkError": "anonlib.errors",
    "SpsvError": "anonlib.errors",
    "SynthManifest": "anonlib.typed",
    "Unattainable": "anonlib.anonymity.demands",
    "UnclosedQuote": "anonlib.io.readers",
    "aggregate": "anonlib.aggregation.api",
    "audit": "anonlib.attacks.api",
    "check": "anonlib.checking.api",
    "estimate": "anonlib.estimation.api",
    "harden": "anonlib.hardening.api",
    "init": "anonlib.drafting",
    "kanon": "anonlib.anonymity.api",
    "manifest_of": "anonlib.engine.frames",
    "order_by": "anonlib.engine.frames",
    "release": "anonlib.releasing.api",
    "risk": "anonlib.disclosure.api",
    "risk_counts": "anonlib.disclosure.api",
    "synth": "anonlib.synthesis.api",
}
_MODULES = ("aggregation", "anonymity", "attacks", "drafting", "encoding", "entropy")

if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelled name

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
        return submodules(__name__, *_MODULES)(name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
