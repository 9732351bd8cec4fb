"""Studies whose higher moments are kept back: each model gets what it reports, exactly, and that is counted."""

import numpy as np
import pytest

from fedsem_estimation.statistics.summaries import Summaries
from fedsem_protocol.wire.codec import decode
from fedsem_protocol.wire.messages import Ask, Clearance
from tests.party_node.policy.desk import take
from tests.protocol.harness import Permissive, dataset, table
from tests.protocol.test_fit import pooled_fit
from tests.protocol.test_studies import opened

ROWS = 600
RNG = np.random.default_rng(0)
SCORES = 0.7 * RNG.normal(size=ROWS) + RNG.standard_t(8, size=(8, ROWS))
PEOPLE = {f"q{number}": np.digitize(each, [-0.9, 0, 0.9]) * 1.0 for number, each in enumerate(SCORES[:6])}
PEOPLE |= {"x": SCORES[6], "y": SCORES[7], "even": np.arange(ROWS) // 2 % 2.0, "w": RNG.lognormal(0, 0.3, ROWS)}
LABELS = {"sex": np.array(["f", "m"] * (ROWS // 2)), "ward": np.arange(ROWS) // 6}
ITEMS = [f"q{number}" for number in range(6)]
FACTOR = "f =~ q0 + a*q1 + b*q2 + q3 + q4 + q5"
ONE = "f =~ " + " + ".join(ITEMS)


def rationed(layout, columns):
    def site(names, rows, keys=None):
        data = dataset(take({name: columns[name] for name in names}, rows), take(LABELS, rows), keys, shared=bool(keys))
        return Permissive(data, clearance=Clearance(all_higher_moments="q0" not in names))

    if layout == "linked":
        return {f"site{half}": site(list(columns)[half::2], slice(None), range(ROWS)) for half in (0, 1)}
    return {"north": site(columns, slice(240)), "south": site(columns, slice(240, None))}


def numbers_in(value):
    if isinstance(value, dict | list):
        items = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
        return {(key, *path): leaf for key, each in items for path, leaf in numbers_in(each).items()}
    return {(): value} if isinstance(value, float) else {}


@pytest.mark.parametrize(
    ("layout", "model", "options"),
    [
        ("by rows", f"{FACTOR}; both := a*b", {"estimator": "MLR", "monte_carlo": 200, "modification_indices": True}),
        ("linked", f"{ONE}; f ~ x; y ~ f", {"estimator": "MLR", "missing": "fiml", "effects": True}),
        ("by rows", ONE, {"estimator": "MLM", "group": "sex", "group_equal": ["loadings"], "sampling_weights": "w"}),
        ("by rows", ONE, {"cluster": "ward"}),
        ("by rows", f"level: 1\n{ONE}\nlevel: 2\n q0 ~~ q1", {"cluster": "ward", "estimator": "MLR"}),
        ("by rows", FACTOR, {"ordered": ITEMS, "missing": "pairwise", "mimic": "mplus"}),
        ("linked", ONE, {"ordered": ITEMS, "group": "sex", "group_equal": ["thresholds", "loadings"]}),
        ("by rows", f"{ONE} + even; f ~ x", {"ordered": ITEMS, "estimator": "ULSMV"}),
        ("by rows", f"{ONE} + even", {"ordered": ITEMS}),
        ("linked", ONE, {"ordered": ITEMS, "sampling_weights": "w"}),
    ],
)
def test_a_fit_to_summaries_is_the_pooled_fit(layout, model, options):
    columns = PEOPLE | {"q1": np.where((np.arange(ROWS) % 7 == 0) & ("missing" in options), np.nan, PEOPLE["q1"])}
    network, release = opened(rationed(layout, columns), model, **options)
    result = network.fit_in(release, model, **options)
    queries = [each for envelope in network.sent("ask") for each in decode(envelope.body, Ask).queries]
    assert any(isinstance(each, Summaries) for each in queries)
    pooled = pooled_fit(model, table(columns, LABELS), **options)
    for part in ("parameters", "fit", "effects", "statistics", "modification_indices"):
        assert numbers_in(result.get(part)) == pytest.approx(numbers_in(pooled.get(part)), rel=1e-5, abs=1e-6)
