"""Invented people who pass for real outsiders, as the baseline when there is no control.

The attacker's generators cannot serve: CART stays too close to the very people it learnt from, and CTGAN strays too
far from everyone. This is a small masked network (MADE; Germain et al. 2015) that gives each column's classes a
probability from the columns before it. Training keeps the weights with the lowest loss on held-out rows.
"""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from anonlib.attacks.utility.metrics import binning, by_frequency
from anonlib.policy import Column, Grid

NUMBER_BINS, MAX_CATEGORIES = 24, 64
HIDDEN_UNITS = 128
BATCH_ROWS, MAX_EPOCHS = 256, 30
MIN_STEPS, MAX_STEPS = 120, 500
MAX_WORK = 50_000_000  # steps times weights, so a wide table gets fewer steps
LEARNING_RATE, WEIGHT_DECAY = 0.02, 0.1
MIN_AVERAGING_RATE = 0.05  # of the running average of the weights
VALIDATE_EVERY, MAX_VALIDATION_ROWS = 20, 1000
MAX_ROWS = 100_000
Weights = list[np.ndarray]  # input to hidden, hidden to output, input to output


def invent(records: np.ndarray, columns: Sequence[Column], rows: int, rng: np.random.Generator) -> np.ndarray:
    """`rows` records like `records`. The network picks each cell's class, and a real cell of that class fills it."""
    records = records[rng.permutation(len(records))[:MAX_ROWS]]
    classes = np.column_stack([_classes(codes, column) for codes, column in zip(records.T, columns, strict=True)])
    order = np.argsort(classes.max(axis=0), kind="stable")
    network = _Network(classes[:, order], rng)
    with threadpool_limits(1, "blas"):  # the matrices are small, and threads would only wait for each other
        drawn = network.sample(network.train(classes[:, order], rng), rows, rng)
    invented = np.empty((rows, len(columns)), np.int64)
    for i, wanted in zip(order, drawn.T, strict=True):
        sizes, donors = np.bincount(classes[:, i]), records[np.argsort(classes[:, i]), i]
        invented[:, i] = donors[(np.cumsum(sizes) - sizes)[wanted] + rng.integers(sizes[wanted])]
    return invented


def _classes(codes: np.ndarray, column: Column) -> np.ndarray:
    is_number = isinstance(column.domain, Grid)
    classes = binning(codes, column, NUMBER_BINS)(codes) if is_number else by_frequency(codes, codes, MAX_CATEGORIES)
    return np.unique(classes, return_inverse=True)[1]


class _Network:
    """Inputs are the one-hot classes of all columns, and a constant. Masks let a column see only earlier ones."""

    def __init__(self, classes: np.ndarray, rng: np.random.Generator) -> None:
        self.sizes = classes.max(axis=0) + 1
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.bias = np.log(np.concatenate([np.bincount(column) for column in classes.T]), dtype=np.float32)
        outputs = np.repeat(np.arange(len(self.sizes)), self.sizes)
        inputs, hidden = np.append(outputs, -1), np.arange(HIDDEN_UNITS) % max(1, len(self.sizes) - 1)
        self.masks = [inputs[:, None] <= hidden, hidden[:, None] < outputs, inputs[:, None] < outputs]
        scales = (0.3, 0.02, 0.0)
        self.start = [
            (rng.normal(0, s, m.shape) * m).astype(np.float32) for s, m in zip(scales, self.masks, strict=True)
        ]

    def train(self, classes: np.ndarray, rng: np.random.Generator) -> Weights:
        """Adam with weight decay; the result is a running average of the weights."""
        validation, training = np.split(classes, [min(len(classes) // 8, MAX_VALIDATION_ROWS)])
        weights, average = [w.copy() for w in self.start], [w.copy() for w in self.start]
        first_moment, second_moment = [np.zeros_like(w) for w in weights], [np.zeros_like(w) for w in weights]
        best, least_loss = self.start, self._loss(self.start, validation)
        steps = int(np.clip(MAX_WORK // sum(w.size for w in weights), MIN_STEPS, MAX_STEPS))
        averaging = max(MIN_AVERAGING_RATE, 12 / steps)
        for step in range(1, max(VALIDATE_EVERY, min(steps, MAX_EPOCHS * len(training) // BATCH_ROWS)) + 1):
            for i, gradient in enumerate(
                self._gradients(weights, training[rng.integers(len(training), size=BATCH_ROWS)])
            ):
                first_moment[i] += 0.1 * (gradient - first_moment[i])
                second_moment[i] += max(0.01, 1 / step) * (gradient**2 - second_moment[i])
                weights[i] -= LEARNING_RATE * (
                    first_moment[i] / (np.sqrt(second_moment[i]) + 1e-3) + WEIGHT_DECAY * weights[i]
                )
                average[i] += averaging * (weights[i] - average[i])
            if step % VALIDATE_EVERY == 0 and (loss := self._loss(average, validation)) < least_loss:
                best, least_loss = [w.copy() for w in average], loss
        return best

    def sample(self, weights: Weights, rows: int, rng: np.random.Generator) -> np.ndarray:
        into, out, direct = weights
        classes = np.empty((rows, len(self.sizes)), np.int64)
        for part in np.array_split(classes, 1 + rows // 4096):
            hidden, logits = np.tile(into[-1], (len(part), 1)), np.tile(self.bias + direct[-1], (len(part), 1))
            for i, (start, stop) in enumerate(zip(self.starts, self.starts + self.sizes, strict=True)):
                own = logits[:, start:stop] + np.maximum(hidden, 0) @ out[:, start:stop]
                chances = np.cumsum(np.exp(own - own.max(axis=1, keepdims=True)), axis=1)
                part[:, i] = np.sum(chances < rng.random((len(part), 1)) * chances[:, -1:], axis=1)
                hidden += into[start + part[:, i]]
                logits[:, stop:] += direct[start + part[:, i], stop:]
        return classes

    def _forward(self, weights: Weights, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inputs = np.zeros((len(classes), len(self.bias) + 1), np.float32)
        np.put_along_axis(inputs, classes + self.starts, 1, axis=1)
        inputs[:, -1] = 1
        hidden = np.maximum(inputs @ weights[0], 0)
        odds = np.exp(np.clip(self.bias + hidden @ weights[1] + inputs @ weights[2], -20, 25))
        return inputs, hidden, odds / np.repeat(np.add.reduceat(odds, self.starts, axis=1), self.sizes, axis=1)

    def _loss(self, weights: Weights, classes: np.ndarray) -> float:
        chances = np.take_along_axis(self._forward(weights, classes)[2], classes + self.starts, axis=1)
        return float(-np.log(chances + 1e-30).mean())

    def _gradients(self, weights: Weights, classes: np.ndarray) -> Weights:
        inputs, hidden, chances = self._forward(weights, classes)
        errors = (chances - inputs[:, :-1]) / len(classes)
        gradients = inputs.T @ (errors @ weights[1].T * (hidden > 0)), hidden.T @ errors, inputs.T @ errors
        # The tiny constant keeps Adam's averages from decaying into subnormal numbers, which are very slow.
        return [gradient * mask + 1e-12 for gradient, mask in zip(gradients, self.masks, strict=True)]
