"""What assisted products upload, and that their few primes and bits hold awkward data."""

import hashlib

import numpy as np
import pytest
from msgspec import structs

from fedsem_base.errors import FederationError
from fedsem_estimation.statistics.ordinal import pair_queries
from fedsem_protocol.aggregation import assisted, residues
from fedsem_protocol.aggregation.column_masks import ColumnMasks
from fedsem_protocol.crypto.keys import Stream
from fedsem_protocol.wire.codec import decode, encode
from fedsem_protocol.wire.messages import Operands
from fedsem_protocol.wire.packed import PackedResidues
from tests.protocol.harness import Network, dataset, table
from tests.protocol.layouts import factor_data, punch_holes, scatter
from tests.protocol.test_fit import assert_equal_fits, pooled_fit
from tests.protocol.test_products import apart, assert_same

MODEL = "f =~ y + x1 + x2 + x3"


def items(seed, rows, noise=0.7):
    rng = np.random.default_rng(seed)
    responses = rng.normal(size=rows) + noise * rng.normal(size=(4, rows))
    return {name: np.digitize(each, [-1, 0, 1]) for name, each in zip(("y", "x1", "x2", "x3"), responses, strict=True)}


def operands(network):
    uploads = (each for each in network.sent("upload") if b"operation" in bytes(each.body[:64]))
    return [(each, decode(each.body, Operands)) for each in uploads]


def ordinal_job():
    network = Network(apart(items(0, 200), ["y", "x1"], ["x2"], ["x3"]))
    network.fit(MODEL, ordered=True)
    return network


@pytest.fixture(scope="module")
def uploaded():
    return operands(ordinal_job())


def repeats(uploaded):
    """Indicators have two values, so any mask that is missing or used again shows as equal residues."""
    packed = [each.masked for _, each in uploaded if each.masked]
    values = np.concatenate([each.unpacked()[0].ravel() for each in packed])
    return len(values) - len(np.unique(values))


def test_no_uploaded_value_repeats_unless_a_stream_of_masks_does(uploaded, monkeypatch):
    assert repeats(uploaded) <= 1  # Two random residues may meet by chance.
    take_off = ColumnMasks.take_off

    def restarted(masks, *arguments):
        alike = ColumnMasks(masks.node, masks.sharers, lambda label: Stream(hashlib.sha256(encode(label)).digest()))
        return take_off(alike, *arguments)

    monkeypatch.setattr(ColumnMasks, "take_off", restarted)
    assert repeats(operands(ordinal_job())) > 100


def test_a_peer_can_test_a_guess_against_a_logged_digest_only_with_the_salt(uploaded):
    """A peer can draw the masks, so a right guess at the values gives it the rest of the body."""
    envelope, sent = next((envelope, each) for envelope, each in uploaded if each.masked)
    guess = Operands(sent.operation, sent.masked, sent.holders, sent.picks)
    assert hashlib.sha256(encode(guess)).digest() != envelope.header.digest
    assert hashlib.sha256(encode(structs.replace(guess, salt=sent.salt))).digest() == envelope.header.digest


def test_only_pairs_across_nodes_are_uploaded_and_each_indicator_once(uploaded):
    (sent,) = (each for envelope, each in uploaded if (envelope.header.sender, each.operation) == ("n0", "products"))
    assert sent.picks.shape == (2, 5, 3)
    assert sent.holders.sum(axis=0).tolist() == [1] * (3 * 3 + 5 * 3)


@pytest.mark.parametrize(
    "change",
    [
        {"picks": np.full((2, 1, 1), 10**6, np.int32)},
        {"picks": None},
        {"holders": np.ones((1, 1), bool)},
        {"masked": PackedResidues.of(residues.zeros(2, 1, 1))},
        {"operation": "gram"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_misshapen_operands_end_the_job(monkeypatch, change):
    def changed(operation, *fields):
        return structs.replace(Operands(operation, *fields), **(change if operation == "products" else {}))

    monkeypatch.setattr(assisted, "Operands", changed)
    with pytest.raises(FederationError) as raised:
        ordinal_job()
    assert raised.value.code == "protocol-violation"


@pytest.mark.parametrize("seed", range(2))
def test_ordinal_fits_on_any_layout(seed):
    rng = np.random.default_rng(seed)
    columns = items(seed, 400) | {"x1": items(seed, 400)["x1"] // 2, "x3": factor_data(rng, 400, 1)["x1"]}
    columns["x3"] += columns["y"]
    pooled, datasets = scatter(rng, punch_holes(rng, columns, 0.05), None, 4, absent=0.1)
    assert_same(pooled, datasets, MODEL, ordered=("y", "x1", "x2"), missing="pairwise")


def test_many_small_bands_and_uploads_give_the_same_fit_and_repeat_no_mask(monkeypatch):
    monkeypatch.setattr(residues, "_CACHED_VALUES", 400)
    monkeypatch.setattr(pair_queries, "_BAND_VALUES", 0)
    monkeypatch.setattr(assisted, "UPLOAD_RESIDUES", 2000)
    columns = items(0, 200)
    assert_same(table(columns), apart(columns, ["y", "x2"], ["x1"], ["x3"]), MODEL, ordered=("y", "x1", "x3"))
    assert repeats(operands(ordinal_job())) <= 1


def test_an_item_whose_cells_come_from_two_nodes():
    columns = {name: each.astype(float) for name, each in items(1, 300).items()}
    gaps = columns | {"x2": np.where(np.arange(300) % 3, columns["x2"], np.nan)}
    held = (gaps, ["x1", "x2"]), (columns, ["y"]), (columns, ["x2", "x3"])
    datasets = {f"n{i}": dataset({k: own[k] for k in names}, keys=range(300)) for i, (own, names) in enumerate(held)}
    assert_same(table(columns), datasets, MODEL, ordered=True, missing="pairwise")


def test_items_that_nearly_agree():
    columns = items(2, 2000, noise=0.04)
    assert_same(table(columns), apart(columns, ["y", "x1"], ["x2", "x3"]), MODEL, ordered=True)


def test_scores_of_a_model_whose_variances_are_far_too_small():
    columns = dict(zip(("y", "x"), np.random.default_rng(3).normal(size=(2, 200)), strict=True))
    model, options = "y ~ x; y ~~ 0.00001*y; x ~~ 0.00001*x", {"estimator": "MLR", "fixed_x": False}
    got, want = Network(apart(columns, "y", "x")).fit(model, **options), pooled_fit(model, table(columns), **options)
    errors = [[each["se"] for each in fit["parameters"]] for fit in (got, want)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-5)


def test_one_far_outlier_whose_rounding_does_not_average_out():
    columns = factor_data(np.random.default_rng(4), 20_000, 4)
    columns["y"] = np.append(300, columns.pop("x4")[1:])
    got = Network(apart(columns, ["y", "x1"], ["x2", "x3"])).fit(MODEL, estimator="MLR")
    assert_equal_fits(got, want := pooled_fit(MODEL, table(columns), estimator="MLR"))
    assert got["fit"]["chisq_scaled"] == pytest.approx(want["fit"]["chisq_scaled"], abs=1e-4 + 1e-7 * 20_000)


def test_continuous_variables_with_long_tails_beside_an_item():
    columns, rng = items(5, 3000), np.random.default_rng(5)
    columns |= {name: np.exp(columns[name] / 2 + rng.normal(size=3000)) for name in ("x2", "x3")}
    assert_same(table(columns), apart(columns, ["y", "x2"], ["x1", "x3"]), MODEL, ordered=("y", "x1"))
