"""The parsers that we wrote, on random text. Each test takes any seed, so a long run over more seeds is a fuzzer."""

import datetime
import random
import re

import numpy as np
import pytest

from anonlib.errors import InputError
from anonlib.io.readers import dates, numbers, read_table, records, streams
from anonlib.policy import InputSettings, Policy
from anonlib.records.notation import read_cells
from anonlib.util import arrays

pytestmark = pytest.mark.parametrize("seed", range(10))


def jumble(rng, parts, most):
    return "".join(rng.choices(parts, k=rng.randrange(most + 1)))


def mutated(rng, text, parts):
    at = rng.randrange(len(text) + 1)
    return (text[:at] + jumble(rng, parts, 2) + text[at + rng.randrange(3) :]).strip() or "x"


@pytest.fixture
def read(save, monkeypatch, seed):
    """The rows of a text that is cut into chunks anywhere, or None if it is refused."""
    monkeypatch.setattr(streams, "CHUNK_BYTES", 7 + seed % 90)
    monkeypatch.setattr(streams, "HEAD_BYTES", 16)
    monkeypatch.setattr(streams, "HEAD_LINES", 3)
    monkeypatch.setattr(records, "_TAIL_BYTES", 20)
    monkeypatch.setattr(records, "_CACHE_BYTES", 5)

    def run(text, **settings):
        try:
            table = read_table([save(text)], InputSettings(header_rows=1, expected=("id", "a", "b"), **settings))
        except InputError:
            return None
        return [list(row.values()) for row in table.to_pylist()]

    return run


def test_cells_come_back_under_any_quote_and_escape(read, seed):
    rng = random.Random(seed)
    delimiter, quote, escape = rng.choice(",\t\x01"), rng.choice(['"', "'", ""]), rng.choice(["\\", "^", ""])
    letters = [*"aé \"'\\^N", *[delimiter, "\n", "\r"] * bool(quote or escape)]
    rows = [[f"r{n}", *(jumble(rng, letters, 5) for _ in "ab")] for n in range(12)]

    def written(cell):
        if escape:
            cell = re.sub(
                f"[{re.escape(escape + (quote or delimiter + chr(10) + chr(13)))}]", lambda m: escape + m[0], cell
            )
        elif quote:
            cell = cell.replace(quote, 2 * quote)
        return quote + cell + quote

    end = rng.choice(["\n", "\r\n"])
    text = end.join(delimiter.join(map(written, row)) for row in [["id", "a", "b"], *rows]) + end
    assert read(text, delimiter=delimiter, quote=quote, escape=escape) == rows


def test_stray_quotes_never_join_rows(read, seed):
    rng = random.Random(seed)
    for _ in range(5):
        rows = [[f"r{n}", *(jumble(rng, ['"', *"abcd \\"], 2) for _ in "ab")] for n in range(rng.randrange(2, 9))]
        text = "".join(",".join(row) + rng.choice(["\n", "\n", "\r\n", "\n\n"]) for row in [["id", "a", "b"], *rows])
        found = read(text)
        assert found is None or [row[0] for row in found] == [row[0] for row in rows]
        assert read(text, quote="") == rows


def test_any_text_reads_the_same_wherever_it_is_cut(read, monkeypatch, seed):
    rng = random.Random(seed)
    for _ in range(5):
        text = "id,a,b\n" + "".join(f'r{n},"x",y\n' for n in range(8))
        for _ in range(rng.randrange(1, 4)):
            text = text[:7] + mutated(rng, text[7:], ',"\\\r\n é\0')
        settings = {"delimiter": ",", "quote": rng.choice([None, '"', ""]), "escape": rng.choice([None, "\\", ""])}
        cut = read(text, **settings)
        with monkeypatch.context() as patch:
            patch.setattr(streams, "CHUNK_BYTES", 1000)
            assert read(text, **settings) == cut


def one_by_one(parse, texts):
    """What each text means, or None. Neighbours must not change that, though they choose the quick or the slow way."""

    def meanings(some):
        values, faults = parse(arrays.texts(some))
        return [None if any(where[n] for where, _ in faults) else str(value) for n, value in enumerate(values)]

    together = meanings(texts)
    assert dict(zip(texts, together, strict=True)) == {text: meanings([text])[0] for text in texts}
    return [value and float(value) for value in together]


def test_numbers(seed):
    rng = random.Random(seed)
    decimal, gap = rng.choice([".,", ",.", ", ", ".'", ",\u202f", (".", ""), (",", "")])
    values = [round(rng.uniform(-1, 1) * 10 ** rng.randrange(9), rng.randrange(5)) + 0.0 for _ in range(20)]
    texts = [f"{value:,}".translate({ord("."): decimal, ord(","): gap}) for value in values]
    texts += [mutated(rng, text, [*"0.,+-eE $−x_", "inf", "nan", "0x", "٣", "e999"]) for text in texts]
    texts += [jumble(rng, [*"10.,+-e()", "inf", "nan", "NA"], 4) or "1" for _ in range(20)]
    assert one_by_one(lambda cells: numbers.parse(cells, decimal == ".", decimal == ","), texts)[:20] == values
    unsure = one_by_one(lambda cells: numbers.parse(cells, None, None), texts)
    assert all(found in (None, value) for found, value in zip(unsure, values, strict=False))


def test_dates(seed):
    rng = random.Random(seed)
    day = rng.choice(["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d%b%Y", "%B %d, %Y"])
    time = rng.choice(["", " %H:%M:%S", "T%H:%M:%SZ", " %I:%M:%S %p", " %H:%M:%S.000+05:30"])
    seconds = [rng.randrange(-25_000, 40_000) * dates.DAY + rng.randrange(dates.DAY) * bool(time) for _ in range(12)]
    texts = [f"{datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=one):{day + time}}" for one in seconds]
    texts += [mutated(rng, text, [*"0369-/.:T Z+٣", "0000", "pm", "Feb", "24", "60"]) for text in texts]
    calendar = dates.Calendar(rng.choice([None, day]), not day.startswith("%m"), rng.choice([None, (1950, 2030)]))
    assert one_by_one(lambda cells: dates.parse(cells, calendar), texts)[:12] == seconds
    unsure = one_by_one(lambda cells: dates.parse(cells, dates.Calendar(None, None, None)), texts)
    assert all(found in (None, value) for found, value in zip(unsure, seconds, strict=False))


def test_released_cells(seed):
    rng = random.Random(seed)

    def covered(texts, **keys):
        (column,) = Policy.load({"version": 1, "columns": {"x": {"role": "quasi", **keys}}}).columns
        together = read_cells(arrays.texts(texts), column).matrix()
        assert together.tolist() == [read_cells(arrays.texts([text]), column).matrix()[0].tolist() for text in texts]
        return [np.flatnonzero(row).tolist() for row in together]

    values = [f"{jumble(rng, '|{}é*' + chr(92), 2)}{n}\x1e{jumble(rng, '|{}' + chr(92), 2)}\x1fz" for n in range(6)]
    sets = [sorted(rng.sample(range(6), rng.randrange(2, 6))) for _ in range(5)]
    texts = ["{" + "|".join(re.sub(r"[\\|{}]", r"\\\g<0>", values[n]) for n in one) + "}" for one in sets]
    assert covered(texts + [mutated(rng, text, "|{}\\é") for text in texts], values=values)[:5] == sets

    ends = [sorted(rng.sample(range(41), 2)) for _ in range(5)]
    texts = [rng.choice(["{}..{}", "[{}, {}]", "{} to {}"]).format((a - 20) / 10, (b - 20) / 10) for a, b in ends]
    texts += [mutated(rng, text, [*"[]()<>=+-.,{}|9", "e999"]) for text in texts]
    assert covered(texts, range=[-2, 2], step=0.1)[:5] == [list(range(a, b + 1)) for a, b in ends]
    texts = [mutated(rng, "2020-01-05..2020-02-29", "0139-<+") for _ in range(4)]
    covered(texts, range=[datetime.date(2020, 1, 1), datetime.date(2020, 3, 31)])
