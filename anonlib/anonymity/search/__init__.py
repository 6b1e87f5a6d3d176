"""Grouping rows into classes that lose little, in numpy and on codes alone. Start reading at `partition.partition`.

A *unit* is some identical rows that move together, and `labels` gives the class of each unit. In order of use:

    problem, axes, criteria    the units; what a class loses; what it must meet
    sweep, growth, splitting   three ways to form first classes of k people
    repair                     merges the classes that miss a criterion into `nearby` ones
    polish                     lowers the loss by halving classes, and by moving and swapping units
"""
