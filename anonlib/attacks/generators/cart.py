"""Sequential CART (Reiter 2005): each column is drawn from the real values in a leaf of a tree on earlier columns."""

from collections.abc import Sequence

import numpy as np

from anonlib.attacks.generators.model import Part
from anonlib.attacks.utility.metrics import best_predictors, in_classes
from anonlib.policy import Column
from anonlib.util.threads import in_parallel

LEAF_ROWS = 20  # fewer would copy more real rows, more would blur the relations between columns
MAX_PREDICTORS = 12  # keeps the time linear in the number of columns
SKETCH_SIZE = 8  # a target with more classes is projected onto this many random directions


def fit(codes: np.ndarray, columns: Sequence[Column], rng: np.random.Generator) -> list[Part]:
    """One tree per column, in the order of drawing: columns with few values come first."""
    classes = in_classes(codes, columns)
    order = np.argsort([len(np.unique(cells)) for cells in codes.T], kind="stable")
    rngs = rng.spawn(len(order))

    def part(done: int) -> Part:
        target = order[done]
        predictors = best_predictors(classes, order[:done], classes[target], MAX_PREDICTORS)
        tree = _grow(codes, predictors, classes[target], rngs[done])
        leaves = _descend(tree, codes)
        sizes = np.bincount(leaves, minlength=len(tree["left"]))
        # Sorted within each leaf, so that a saved model does not hold the rows in their order.
        donors = codes[np.lexsort((codes[:, target], leaves)), target]
        return tree | {"column": np.array(target), "sizes": sizes, "donors": donors}

    return list(in_parallel(part, range(len(order))))


def sample(parts: Sequence[Part], rows: int, rng: np.random.Generator) -> np.ndarray:
    codes = np.zeros((rows, len(parts)), np.int64, order="F")
    for tree in parts:
        leaves, sizes = _descend(tree, codes), tree["sizes"]
        codes[:, tree["column"]] = tree["donors"][(np.cumsum(sizes) - sizes)[leaves] + rng.integers(sizes[leaves])]
    return codes


def _grow(codes: np.ndarray, predictors: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> Part:
    """A tree that separates `classes`, as arrays over its nodes; `left` is negative at a leaf."""
    if not len(predictors):
        return {"left": np.array([-1]), "right": np.array([-1]), "feature": np.array([0]), "threshold": np.zeros(1)}
    from sklearn.tree import DecisionTreeRegressor

    # Squared error on one-hot classes is Gini impurity. A random projection of the classes preserves that error on
    # average, at a cost that does not grow with their number.
    count = classes.max() + 1
    vectors = np.eye(count) if count <= SKETCH_SIZE else rng.standard_normal((count, SKETCH_SIZE))
    grower = DecisionTreeRegressor(min_samples_leaf=LEAF_ROWS, random_state=int(rng.integers(2**31)))
    tree = grower.fit(codes[:, predictors], vectors[classes]).tree_
    return {
        "left": tree.children_left,
        "right": tree.children_right,
        "feature": predictors[np.maximum(tree.feature, 0)],
        "threshold": tree.threshold,
    }


def _descend(tree: Part, codes: np.ndarray) -> np.ndarray:
    """The leaf of each row."""
    nodes = np.zeros(len(codes), np.int64)
    moving = np.arange(len(codes))
    while len(moving := moving[tree["left"][nodes[moving]] >= 0]):
        at = nodes[moving]
        goes_left = codes[moving, tree["feature"][at]].astype(np.float32) <= tree["threshold"][at]  # as in training
        nodes[moving] = np.where(goes_left, tree["left"][at], tree["right"][at])
    return nodes
