"""SP-SV: release a table about people, and show that the release is safe.

Each function takes a pandas, Arrow, polars or Spark table and a policy. The names below load on first use.
"""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

__version__ = "0.3.0"

if TYPE_CHECKING:
    from anonlib import aggregation as aggregation
    from anonlib import anonymity as anonymity
    from anonlib import attacks as attacks
    from anonlib import drafting as drafting
    from anonlib import encoding as encoding
    from anonlib import entropy as entropy
    from anonlib.aggregation.api import aggregate as aggregate
    from anonlib.anonymity.demands import Unattainable as Unattainable
    from anonlib.anonymity.run import kanon as kanon
    from anonlib.attacks.api import audit as audit
    from anonlib.attacks.report.document import AuditReport as AuditReport
    from anonlib.attacks.result import CannotRun as CannotRun
    from anonlib.checking.run import check as check
    from anonlib.domains.choosing import NothingClear as NothingClear
    from anonlib.drafting import PolicyDraft as PolicyDraft
    from anonlib.drafting import Question as Question
    from anonlib.drafting import init as init
    from anonlib.engine.frames import manifest_of as manifest_of
    from anonlib.engine.frames import order_by as order_by
    from anonlib.errors import InputError as InputError
    from anonlib.errors import JobError as JobError
    from anonlib.errors import OutputError as OutputError
    from anonlib.errors import PolicyError as PolicyError
    from anonlib.errors import SparkError as SparkError
    from anonlib.errors import SpsvError as SpsvError
    from anonlib.estimation.api import estimate as estimate
    from anonlib.hardening.api import Hardened as Hardened
    from anonlib.hardening.api import harden as harden
    from anonlib.io.readers import UnclosedQuote as UnclosedQuote
    from anonlib.policy import Policy as Policy
    from anonlib.privacy.criteria import CheckFailed as CheckFailed
    from anonlib.privacy.ledger import BudgetError as BudgetError
    from anonlib.privacy.ledger import Overspending as Overspending
    from anonlib.raw_risk.run import risk as risk
    from anonlib.raw_risk.run import risk_counts as risk_counts
    from anonlib.releasing.api import release as release
    from anonlib.reports.audit import AuditDocument as AuditDocument
    from anonlib.reports.manifests import AggregateManifest as AggregateManifest
    from anonlib.reports.manifests import CheckReport as CheckReport
    from anonlib.reports.manifests import KanonManifest as KanonManifest
    from anonlib.reports.manifests import Manifest as Manifest
    from anonlib.reports.manifests import ReleaseManifest as ReleaseManifest
    from anonlib.reports.manifests import SynthManifest as SynthManifest
    from anonlib.reports.risk import RiskCounts as RiskCounts
    from anonlib.reports.risk import RiskDocument as RiskDocument
    from anonlib.synthesis.api import synth as synth
    from anonlib.synthesis.pooling import pool as pool
else:  # a type checker that saw `__getattr__` would accept any misspelled name
    _names = LazyNames(__name__)
    __getattr__, __dir__ = _names.load, _names.names
