"""CTGAN (Xu et al. 2019), trained by the `ctgan` package.

Only the training is the package's. Its own sampler draws conditions by log frequency, which over-draws rare values,
returns numbers that nobody has, and can be saved only as a pickle. So the trained network's weights are copied out,
and `sample` runs them with conditions at their true frequencies and snaps each number to one that was observed.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from anonlib.attacks.generators.model import Part
from anonlib.errors import SpsvError
from anonlib.policy import Column, Grid

MAX_DISCRETE_NUMBERS = 20  # a numeric column with no more values than this is learnt as categories
MAX_CATEGORIES = 200  # one-hot width: rarer values share the last class, so no column can exhaust memory
BATCH_ROWS = 10_000


def fit(
    codes: np.ndarray,
    columns: Sequence[Column],
    rng: np.random.Generator,
    epochs: int,
    progress: Callable[[str], None],
) -> tuple[list[Part], str]:
    """Train CTGAN. Returns the parts (the network, then one per column) and the type of device that trained it."""
    parts = []
    inputs: list[np.ndarray] = []
    for column, cells in zip(columns, codes.T, strict=True):
        part, numbers, classes = _prepare(cells, column)
        parts.append(part)
        inputs += [found for found in (numbers, classes) if found is not None]
    gan = _train(inputs, int(rng.integers(2**31)), epochs, progress)
    return [_export(gan, inputs, parts), *parts], gan._device.type


def _prepare(cells: np.ndarray, column: Column) -> tuple[Part, np.ndarray | None, np.ndarray | None]:
    """A column as CTGAN can take it: floats without gaps, integer classes, or floats and a class for "missing"."""
    values, classes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if isinstance(column.domain, Grid) and len(values) > MAX_DISCRETE_NUMBERS:
        missing = cells == column.domain.size
        numbers = np.where(missing, np.median(cells[~missing]), cells).astype(float)
        part = {"observed": values[values < column.domain.size]}
        if not missing.any():
            return part, numbers, None
        return part | {"missing": values[-1:]}, numbers, missing.astype(np.int64)
    order = np.argsort(-counts, kind="stable")
    classes = np.minimum(np.argsort(order)[classes], MAX_CATEGORIES - 1)
    return {"values": values[order], "counts": counts[order]}, None, classes


def _train(inputs: list[np.ndarray], seed: int, epochs: int, progress: Callable[[str], None]) -> Any:
    import joblib
    import pandas as pd

    try:
        from ctgan import CTGAN
    except ImportError as error:
        raise SpsvError(
            f'The ctgan generator cannot be loaded ({error}). Install SP-SV\'s extra, pip install ".[ctgan]", '
            "or use the cart generator."
        ) from error

    class Reporting(CTGAN):
        """The package has no callback, but it assigns `loss_values` after each epoch."""

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, value)
            if name == "loss_values" and value is not None and len(value):
                progress(f"CTGAN on {self._device.type}: epoch {len(value)} of {epochs}")

    frame = pd.DataFrame({f"c{i}": cells for i, cells in enumerate(inputs)})
    gan = Reporting(epochs=epochs, enable_gpu=True)
    gan.set_random_state(seed)
    # Sequential, because joblib would pass the private rows to worker processes through a temporary folder.
    with joblib.parallel_config(backend="sequential"), warnings.catch_warnings(), _repeatable(gan._device, seed):
        warnings.simplefilter("ignore")
        gan.fit(frame, [name for name in frame if frame[name].dtype != float])
    return gan


@contextmanager
def _repeatable(device: Any, seed: int) -> Iterator[None]:
    """Seed the GPU's random generator. ctgan draws its noise from that one, but seeds only the CPU's."""
    import torch

    if device.type != "cuda":
        yield
        return
    with torch.random.fork_rng([device]):
        torch.cuda.manual_seed(seed)
        yield


def _export(gan: Any, inputs: list[np.ndarray], parts: list[Part]) -> Part:
    """The generator network as arrays. Each column's part is told which of the network's outputs are its own."""
    outputs = iter(zip(gan._transformer._column_transform_info_list, inputs, strict=True))
    start = 0
    frequencies: list[np.ndarray] = [np.empty(0)]
    for part in parts:
        if "observed" in part:
            normaliser = next(outputs)[0].transform
            modes, used = normaliser._bgm_transformer, normaliser.valid_component_indicator
            part["means"] = modes.means_.ravel()[used]
            part["spreads"] = normaliser.STD_MULTIPLIER * np.sqrt(modes.covariances_).ravel()[used]
            part["number_at"] = np.array(start)
            start += 1 + used.sum()
        if "values" in part or "missing" in part:
            info, classes = next(outputs)
            part["classes"] = np.array(info.transform.dummies, np.int64)
            part["classes_at"] = np.array(start)
            start += len(part["classes"])
            frequencies.append(np.bincount(classes)[part["classes"]])
    return {"conditions": np.concatenate(frequencies), **weights_of(gan._generator)}


def weights_of(generator: Any) -> Part:
    """The layers of ctgan's `Generator`, each batch normalisation folded into the layer before it."""
    *hidden, last = generator.seq
    layers = []
    for block in hidden:
        scale = block.bn.weight / (block.bn.running_var + block.bn.eps).sqrt()
        layers.append((block.fc.weight.T * scale, (block.fc.bias - block.bn.running_mean) * scale + block.bn.bias))
    layers.append((last.weight.T, last.bias))
    return {
        f"{name}{depth}": tensor.detach().cpu().numpy()
        for depth, layer in enumerate(layers)
        for name, tensor in zip(("weight", "bias"), layer, strict=True)
    }


def forward(network: Part, signal: np.ndarray) -> np.ndarray:
    """The network's raw outputs for rows of noise and condition."""
    last = sum(name.startswith("weight") for name in network) - 1
    for depth in range(last):
        signal = np.hstack([np.maximum(signal @ network[f"weight{depth}"] + network[f"bias{depth}"], 0), signal])
    return signal @ network[f"weight{last}"] + network[f"bias{last}"]


def sample(parts: Sequence[Part], rows: int, rng: np.random.Generator) -> np.ndarray:
    network, *columns = parts
    codes = np.empty((rows, len(columns)), np.int64)
    for start in range(0, rows, BATCH_ROWS):
        outputs = forward(network, _signal(network, min(BATCH_ROWS, rows - start), rng))
        codes[start : start + BATCH_ROWS] = np.column_stack([_decode(part, outputs, rng) for part in columns])
    return codes


def _signal(network: Part, rows: int, rng: np.random.Generator) -> np.ndarray:
    """Noise, then a one-hot condition: a column at random, and one of its classes as often as it really occurs."""
    counts = network["conditions"]
    width = len(network["weight0"])
    noise = width - len(counts)
    signal = np.zeros((rows, width), np.float32)
    signal[:, :noise] = rng.standard_normal((rows, noise), np.float32)
    if len(counts):
        signal[np.arange(rows), noise + rng.choice(len(counts), rows, p=counts / counts.sum())] = 1
    return signal


def _decode(part: Part, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column's codes, from the network's outputs."""

    def draw(start: np.ndarray, choices: int) -> np.ndarray:
        logits = outputs[:, start : start + choices]
        return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    classes = part["classes"][draw(part["classes_at"], len(part["classes"]))] if "classes" in part else None
    if "observed" in part:
        mode = draw(part["number_at"] + 1, len(part["means"]))
        numbers = part["means"][mode] + np.tanh(outputs[:, part["number_at"]]) * part["spreads"][mode]
        observed = part["observed"]
        nearest = observed[np.searchsorted((observed[:-1] + observed[1:]) / 2, numbers)]
        return nearest if classes is None else np.where(classes == 1, part["missing"], nearest)
    assert classes is not None
    pooled, rare = classes == MAX_CATEGORIES - 1, part["counts"][MAX_CATEGORIES - 1 :]
    if pooled.any():
        classes[pooled] += rng.choice(len(rare), pooled.sum(), p=rare / rare.sum())
    return part["values"][classes]
