"""`harden`: a feedback loop that tightens a release until it passes the audit.

`recipes` lists and makes the candidate releases, `search` chooses which to try, and `hardener` attacks them.
"""
