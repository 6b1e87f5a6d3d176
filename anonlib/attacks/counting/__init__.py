"""The count of people at risk. It looks at everyone, and needs neither a control nor stand-ins.

`count` adds up what the others find: `truth` says which cells are true, `join` whom they fit, `copies` finds real rows
among invented ones, and `order` reads the position of a row.
"""
