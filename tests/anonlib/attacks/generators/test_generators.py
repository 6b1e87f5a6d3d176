import importlib.util
import json
import os
import sys
from dataclasses import replace

import numpy as np
import pytest

from anonlib.attacks import generators
from anonlib.attacks.generators import gan
from anonlib.attacks.utility.metrics import distances
from anonlib.errors import SpsvError
from anonlib.policy import Policy

COLUMNS = {
    "age": {"role": "quasi", "range": [0, 199]},
    "old": {"role": "quasi", "values": ["no", "yes"]},
    "rare": {"role": "sensitive", "values": ["a", "b", "never seen"]},
    "code": {"role": "quasi", "values": [f"c{i}" for i in range(400)]},
    "income": {"role": "other", "range": [0, 1_000_000_000]},
}
needs_ctgan = pytest.mark.skipif(
    importlib.util.find_spec("ctgan") is None and os.environ.get("CI") != "true", reason="needs the extra [ctgan]"
)


def columns_of(entries=COLUMNS):
    return Policy.load({"version": 1, "columns": entries}).columns


def table(rows):
    rng = np.random.default_rng(0)
    age = 2 * rng.integers(10, 45, rows)
    old = age >= 60
    age[rng.random(rows) < 0.1] = 200
    income = old * 900_000_000 + rng.integers(0, 1000, rows)
    return np.column_stack([age, old, rng.random(rows) < 0.02, rng.integers(0, 400, rows), income])


def train(kind, codes, columns=None, **options):
    return generators.train(kind, codes, columns or columns_of(), np.random.default_rng(1), **options)


def draw(model, rows=4000):
    return model.sample(rows, np.random.default_rng(2))


@pytest.fixture(scope="module")
def cart():
    return train("cart", table(4000))


@pytest.fixture(scope="module")
def ctgan():
    said = []
    return train("ctgan", table(600), epochs=3, progress=said.append), said


def test_cart_keeps_the_relations_between_columns(cart):
    age, old, _, _, income = draw(cart).T
    assert np.array_equal(old[age < 200], age[age < 200] >= 60)
    assert np.array_equal(old, income > 1000)


def test_cart_draws_observed_values_in_new_combinations(cart):
    real, fake = table(4000), draw(cart)
    assert all(np.isin(fake[:, i], real[:, i]).all() for i in range(5))
    assert len(set(map(tuple, fake)) & set(map(tuple, real))) < 400  # a bootstrap would copy about 2,500


def test_cart_finds_the_one_related_column_among_many():
    codes = np.random.default_rng(0).integers(0, 4, (500, 30))
    codes[:, 29] = codes[:, 17]
    fake = draw(train("cart", codes, columns_of({f"c{i}": {"role": "quasi", "range": [0, 3]} for i in range(30)})))
    assert np.array_equal(fake[:, 29], fake[:, 17])


def test_cart_ties_a_description_to_its_code():
    code = np.random.default_rng(0).permutation(np.arange(3000) % 100)
    names = {"role": "quasi", "values": [str(i) for i in range(100)]}
    fake = draw(train("cart", np.column_stack([code, code * 37 % 100]), columns_of({"a": names, "b": names})))
    assert np.array_equal(fake[:, 1], fake[:, 0] * 37 % 100)


def test_cart_on_adult_is_within_its_target(shared):
    from bench.generators import adult

    codes, columns = adult()
    assert distances(codes, draw(train("cart", codes, columns), len(codes)), columns).two_way <= 0.02


def test_one_row_is_enough():
    assert np.array_equal(draw(train("cart", table(1)), 3), table(1).repeat(3, axis=0))


@pytest.mark.parametrize("kind", generators.KINDS)
@pytest.mark.parametrize(("entry", "message"), [({"role": "id"}, "identifier"), ({"role": "other"}, "domain")])
def test_identifiers_and_free_text_never_reach_a_generator(kind, entry, message):
    with pytest.raises(SpsvError, match=message):
        train(kind, np.zeros((5, 2), int), columns_of({"name": entry, "old": COLUMNS["old"]}))


@pytest.mark.parametrize(
    ("kind", "rows", "epochs", "message"),
    [("gan", 5, 1, "cart or ctgan"), ("cart", 0, 1, "one row"), ("ctgan", 5, 0, "epochs")],
)
def test_bad_requests_are_refused(kind, rows, epochs, message):
    with pytest.raises(SpsvError, match=message):
        train(kind, table(rows), epochs=epochs)


def test_a_saved_model_is_private_and_draws_the_same_rows(cart, tmp_path):
    generators.save(cart, tmp_path / "model")
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("model", 0o600)]
    columns = columns_of()
    assert np.array_equal(draw(generators.load(tmp_path / "model", columns)), draw(cart))
    some = [replace(columns[3], role="sensitive"), columns[0]]
    assert np.array_equal(draw(generators.load(tmp_path / "model", some)), draw(cart)[:, [3, 0]])


@pytest.mark.parametrize(
    "entries",
    [
        {"old": {"role": "quasi", "values": ["yes", "no"]}},
        {"age": {"role": "quasi", "range": [1, 200]}},
        {"age": {"role": "quasi", "range": [0, 398], "step": 2}},
        {"height": COLUMNS["age"]},
    ],
)
def test_a_model_of_another_policy_is_refused(cart, tmp_path, entries):
    generators.save(cart, tmp_path / "model")
    with pytest.raises(SpsvError, match=f'column "{next(iter(entries))}"'):
        generators.load(tmp_path / "model", columns_of(entries))


def test_files_that_are_not_models_are_refused(cart, tmp_path):
    generators.save(cart, tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:500])
    (tmp_path / "text").write_text("age,old\n")
    np.savez(tmp_path / "pickled.npz", head=np.array({}, object))
    np.savez(tmp_path / "later.npz", head=np.array(json.dumps({"format": "spsv generator", "version": 99})))
    messages = {"cut": "damaged", "text": "damaged", "pickled.npz": "damaged", "later.npz": "later", "none": "No such"}
    for name, message in messages.items():
        with pytest.raises(SpsvError, match=message):
            generators.load(tmp_path / name, columns_of())
    with pytest.raises(SpsvError, match="Cannot write"):
        generators.save(cart, tmp_path / "no folder" / "model")


def test_a_missing_ctgan_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ctgan", None)
    with pytest.raises(SpsvError, match=r"\[ctgan\]"):
        train("ctgan", table(50))


@needs_ctgan
def test_ctgan_trains_reports_and_is_reused_without_the_package(ctgan, tmp_path, monkeypatch):
    model, said = ctgan
    assert [line.split(": ")[1] for line in said] == [f"epoch {i} of 3" for i in (1, 2, 3)]
    assert model.describe().items() >= {"kind": "ctgan", "rows": 600, "epochs": 3}.items()
    generators.save(model, tmp_path / "model")
    monkeypatch.setitem(sys.modules, "ctgan", None)
    assert np.array_equal(draw(generators.load(tmp_path / "model", columns_of())), draw(model))


@needs_ctgan
def test_ctgan_uses_a_gpu_if_there_is_one(ctgan):
    import torch

    model, said = ctgan
    device = model.describe()["device"]
    assert (device == "cuda") == torch.cuda.is_available()
    assert all(line.startswith(f"CTGAN on {device}:") for line in said)


@needs_ctgan
def test_ctgan_depends_on_its_seed_alone_and_leaves_torchs_random_state(ctgan):
    import torch

    def states():
        return [state.tolist() for state in (torch.get_rng_state(), *torch.cuda.get_rng_state_all())]

    torch.manual_seed(7)
    before = states()
    again = train("ctgan", table(600), epochs=3)
    np.testing.assert_equal(again.parts, ctgan[0].parts)
    assert states() == before


@needs_ctgan
def test_ctgan_yields_observed_values_with_gaps_and_rare_categories(ctgan):
    real, fake = table(600), draw(ctgan[0], 12_000)
    assert all(np.isin(fake[:, i], real[:, i]).all() for i in range(5))
    assert 0 < np.mean(fake[:, 0] == 200) < 1
    assert len(ctgan[0].parts[4]["classes"]) == gan.MAX_CATEGORIES < len(np.unique(fake[:, 3]))


@needs_ctgan
def test_ctgan_conditions_come_at_their_true_frequencies(ctgan):
    network, *columns = ctgan[0].parts
    counts, rows = network["conditions"], 20_000
    assert counts[4:6].tolist() == np.bincount(table(600)[:, 2])[columns[2]["values"][columns[2]["classes"]]].tolist()
    shares = gan._signal(network, rows, np.random.default_rng(0))[:, -len(counts) :].mean(axis=0)
    tolerance = np.sqrt(np.log(2 * len(counts) / 1e-9) / (2 * rows))  # Hoeffding: a false failure once in 1e9
    assert np.abs(shares - counts / counts.sum()).max() < tolerance
    assert np.abs(shares - np.log1p(counts) / np.log1p(counts).sum()).max() > tolerance


@needs_ctgan
def test_the_exported_model_decodes_as_the_package_does():
    import torch

    codes = table(100)[:, [0, 2, 4]]
    prepared = [gan._prepare(cells, columns_of()[i]) for cells, i in zip(codes.T, (0, 2, 4), strict=True)]
    parts, inputs = [row[0] for row in prepared], [cells for row in prepared for cells in row[1:] if cells is not None]
    trained = gan._train(inputs, 0, 2, lambda _: None)
    network = gan._export(trained, inputs, parts)
    rng = np.random.default_rng(0)
    signal = gan._signal(network, 50, rng)
    theirs = trained._generator.cpu().eval()(torch.from_numpy(signal)).detach().numpy()
    assert np.allclose(gan.forward(network, signal), theirs, atol=1e-4)

    import pandas as pd

    perfect = trained._transformer.transform(pd.DataFrame({f"c{i}": cells for i, cells in enumerate(inputs)}))
    numbers = [int(part["number_at"]) for part in parts if "number_at" in part]
    outputs = 1000 * perfect
    outputs[:, numbers] = np.arctanh(perfect[:, numbers])
    assert np.array_equal(np.column_stack([gan._decode(part, outputs, rng) for part in parts]), codes)
