"""Synthetic histories: invented people, each with invented rows in any number of linked tables.

People come from the model of a plain synthetic table, in which each table's number of rows is one more column. Their
rows are then drawn in turn, each given the person, its place in the history, and the row before it (`chain`).

**Neighbours.** One set of tables is the other with one person added, together with all their rows in all tables.

**Proof.** `joining` brings each person's rows together, and everything that is counted of them depends on nobody else.
A person adds 1 to one cell of a table about people. To a table about rows, each of their m rows adds a mass of at most
1/m, rounded down in fixed point (`records.masses`). Either way they add at most 1 to all the cells of a table together,
so its L1 and L2 sensitivities are at most 1, however many rows they have. From there the proof is that of
`anonlib.synthesis`: exact counts go only to `Curator`s, and each has a share of ρ that it refuses to pass. The shares
are fixed before they are spent, and add up to the whole with those of `anonlib.domains`. The most rows of a person,
which columns are constant or rise, the models and the rows all follow from noisy answers and the policies.
"""
