"""`spsv app`: four pages in a browser, from a file to a release and its report.

The app decides nothing about privacy. It gathers the user's choices, and hands them to `init`, `risk`, `kanon`,
`synth`, `release`, `aggregate`, `audit` and `harden`. Read `session.py` first, then `pages.py`.
"""
