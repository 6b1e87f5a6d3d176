"""`kanon --bands`: one set of labels for each column, and `*` in the single cells where a class needs more.

options   the ways in which one column could be banded
choice    the banding of each column that loses least, judged on a sample
field     a banded column, as the search sees it and as it is spelled
"""
