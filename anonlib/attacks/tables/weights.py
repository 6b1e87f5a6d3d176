"""Whether a released survey weight is the mean of each class, or people's own.

A class's mean sets no row apart from its class, so the attacks need not read it. Any other weight gives away the
stratum. It is attacked as a column that the policy does not release, and the release cannot pass.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from anonlib import encoding
from anonlib.attacks.tables.published import Published
from anonlib.io.readers import block_of
from anonlib.policy import Column
from anonlib.records import weights
from anonlib.util import arrays
from anonlib.util.ragged import tuple_numbers

MOST_TRUE_SHARE = 0.5  # of unrounded means, that may equal someone's weight because their class lies in one stratum


def are_class_means(
    published: Published, texts: Mapping[str, pa.DictionaryArray], name: str, true_share: Callable[[], float]
) -> bool:
    """`texts` holds the released columns. `true_share` gives the share of the weights that the original has too."""
    manifest = published.manifest if published.manifest.get("kind") == "kanon" else {}
    quasi = manifest["check"]["quasi"] if manifest else [one.name for one in published.policy.with_role("quasi")]
    columns = [arrays.to_numpy(texts[one].indices) for one in quasi if one in texts]
    classes = tuple_numbers([np.zeros(published.rows, np.int64), *columns])
    groups = np.bincount(tuple_numbers([classes, arrays.to_numpy(texts[name].indices)]))
    if len(groups) == classes.max() + 1:
        least = 2  # the mean of one person is their own weight
    elif manifest:  # a class that spans several regions of the search has a mean in each
        least = max(manifest["criteria"]["k"], 2)
    else:
        return False
    numbers = encoding.attempt(block_of(pa.table({name: texts[name].dictionary})), Column(name)).values
    is_rounded = np.array_equal(numbers, weights.rounded(numbers), equal_nan=True)
    return bool(groups.min() >= least) and (is_rounded or true_share() <= MOST_TRUE_SHARE)
