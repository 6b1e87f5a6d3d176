"""Grouping rows into classes that lose little, as pure numpy over codes. `partition.partition` is the way in.

the problem    problem (units and classes), axes (what a class costs), criteria (what it must meet)
first classes  sweep (hierarchies and one range), else growth or splitting, whichever loses less
valid classes  repair merges those that fall short
large classes  sketch stands in for a problem whose t needs thousands of rows in each
better ones    splitting and stratified halve them; polish moves and swaps units between nearby classes
"""
