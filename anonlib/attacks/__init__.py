"""The disclosure audit: attacks on a release, each compared with the same attack on people who are not in it.

An audit (`api.run`) has these steps:

1. `tables` reads the original and the release as codes.
2. `counting` goes through everyone, and counts the people whom the release singles out.
3. `attacker` makes seven attacks on a sample of people, and `result` turns their successes into risks.
4. `verdict` decides whether the release passes. `auditor` runs steps 2 to 4.
5. `utility` measures what the release is still good for, and `report` puts it all into words.

The names below are those that users, `harden` and the app may import. They load on first use.
"""

from typing import TYPE_CHECKING

from anonlib.util.lazy import LazyNames

if TYPE_CHECKING:
    from anonlib.attacks import generators as generators
    from anonlib.attacks import uniqueness as uniqueness
    from anonlib.attacks import utility as utility
    from anonlib.attacks.attacker.linking import link as link
    from anonlib.attacks.auditor import ATTACKS as ATTACKS
    from anonlib.attacks.auditor import Auditor as Auditor
    from anonlib.attacks.auditor import Findings as Findings
    from anonlib.attacks.auditor import population_for_saved_generator as population_for_saved_generator
    from anonlib.attacks.options import AttackOptions as AttackOptions
    from anonlib.attacks.report import words as words
    from anonlib.attacks.report.advice import advise as advise
    from anonlib.attacks.report.document import AuditReport as AuditReport
    from anonlib.attacks.report.document import build_document as build_document
    from anonlib.attacks.report.words import search_settings as search_settings
    from anonlib.attacks.result import ALPHA as ALPHA
    from anonlib.attacks.rules import load_rules as load_rules
    from anonlib.attacks.tables.population import Population as Population
    from anonlib.attacks.tables.population import read_population as read_population
    from anonlib.attacks.tables.published import identify as identify
    from anonlib.attacks.tables.published import identify_files as identify_files
    from anonlib.attacks.tables.published import read_published as read_published
    from anonlib.attacks.tables.release import MAX_DELTA as MAX_DELTA
    from anonlib.attacks.tables.release import MAX_EPSILON as MAX_EPSILON
    from anonlib.attacks.tables.release import ParsedRelease as ParsedRelease
    from anonlib.attacks.tables.release import read_release as read_release
    from anonlib.attacks.tables.tracing import trace as trace
    from anonlib.attacks.utility.columns import cell_loss as cell_loss
    from anonlib.attacks.utility.of_release import pair_distance as pair_distance
    from anonlib.attacks.verdict import DECIDING as DECIDING
else:
    __getattr__ = LazyNames(__name__).load
