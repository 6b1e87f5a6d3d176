"""Measures any table for k, l, entropy, t, risk and loss. It counts for itself, and trusts nothing of the search."""

from anonlib.checking.loss import Original
from anonlib.checking.person_count import PersonCountCheck
from anonlib.checking.privacy_criteria import CheckFailed, PrivacyCriteria
from anonlib.checking.report import Report
from anonlib.checking.run import verify

__all__ = ["CheckFailed", "PrivacyCriteria", "Original", "Report", "PersonCountCheck", "verify"]
