"""The original and the release as the attacks read them.

`published` opens the release as text, and `tracing` finds out where its unexpected columns come from. `population`
encodes the original. `release` then parses each released cell into `cells`: the codes that its true value may have.
"""
