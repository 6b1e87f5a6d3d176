import os
from contextlib import nullcontext

from hypothesis import given
from hypothesis import strategies as st

from mr.stores.ranges import MOST_BYTES, RangedStream

CONTENT = os.urandom(50_000)


def stream_of(content, head=0, tail=0):
    asked = []

    def read(start, length):
        assert 0 < length <= min(MOST_BYTES, len(content) - start)
        asked.append(length)
        return content[start : start + length]

    return RangedStream(lambda: nullcontext(read), len(content), content[:head], content[len(content) - tail :]), asked


@given(st.integers(0, 50_000), st.integers(0, 50_000), st.lists(st.tuples(*[st.integers(-1, 60_000)] * 2)))
def test_any_reads_give_what_a_file_would(head, tail, reads):
    stream, _ = stream_of(CONTENT, head, tail)
    for start, length in reads:
        start = stream.seek(start) if start >= 0 else stream.tell()
        assert stream.read(length) == (CONTENT[start:] if length < 0 else CONTENT[start : start + length])
        rest = CONTENT[stream.tell() :]
        assert stream.readline() == b"".join(rest.partition(b"\n")[:2])


def test_reading_straight_on_takes_few_requests_and_a_seek_fetches_no_more_than_it_needs():
    stream, asked = stream_of(bytes(4 * MOST_BYTES))
    while stream.read(1000):
        pass
    assert (len(asked) < 20, sum(asked)) == (True, 4 * MOST_BYTES)
    stream.seek(77)
    stream.read(10_000)
    assert asked[-1] == 10_000
