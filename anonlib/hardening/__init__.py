"""`spsv harden`: a feedback loop that tightens a release until the audit's attacks fail."""
