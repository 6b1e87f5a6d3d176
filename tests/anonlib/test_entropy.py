import numpy as np
import pytest
from scipy import stats

import anonlib
from anonlib import entropy


def test_the_papers_example_and_the_extremes():
    assert round(entropy.normalised(["flu", "flu", "cold"]), 3) == 0.918
    assert entropy.normalised("aaa") == entropy.normalised([]) == 0
    assert entropy.normalised("abc") == pytest.approx(1)
    assert entropy.normalised("ab", distinct=4) == pytest.approx(0.5)
    with pytest.raises(anonlib.InputError, match="at least 3"):
        entropy.normalised("abc", distinct=2)


def test_classes_agree_with_scipy():
    rng = np.random.default_rng(0)
    classes, values, filled = rng.integers(20, size=400), rng.integers(5, size=400), rng.random(400) < 0.8
    expected = [stats.entropy(np.bincount(values[filled & (classes == one)]), base=5) for one in range(20)]
    assert entropy.by_class(classes, values, filled) == pytest.approx(expected)
