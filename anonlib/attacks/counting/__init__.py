"""The count of people at risk. It looks at everyone, and needs neither a control nor stand-ins.

A released cell is "true" if it covers the value of the person whose row it is in, and a person "fits" a row if each of
its known cells covers their value. `count` gathers what the other modules find:

- `truth` finds which columns are true, under the `readings` that an attacker could try;
- `join` finds the people who fit each class, and `crowds` those who hide among too few;
- `order` finds what the position of a row gives away;
- `copies` finds real rows among invented or noised ones.
"""
