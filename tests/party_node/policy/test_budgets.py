"""Studies whose higher moments are kept back: each model gets what it reports, exactly, and that is counted."""

from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import structs

from fedsem_base.errors import RefusedError, UnsupportedError
from fedsem_estimation.statistics.higher_moments import Kurtosis
from fedsem_estimation.statistics.summaries import Summaries
from fedsem_protocol.aggregation import residues, summary_scale
from fedsem_protocol.aggregation.summary_scale import SummaryScale
from fedsem_protocol.node.allowance import Allowance
from fedsem_protocol.wire.codec import decode
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.messages import Ask, Clearance
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import normal, take
from tests.party_node.policy.surveys import survey
from tests.protocol.harness import Permissive, dataset, needs_of, table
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


def two_factors(items):
    return "; ".join(f"f{half} =~ {' + '.join(items[half::2])}" for half in (0, 1))


def fits_until_spent(consortium, models, **options):
    count = 0
    with pytest.raises(RefusedError) as refusal:
        for model in models:
            consortium.fit_in_study(model, **options)
            count += 1
    assert refusal.value.code == "budget-spent"
    return count


@pytest.mark.parametrize("options", [{"estimator": "MLR"}, {"ordered": True}])
def test_a_protected_study_fits_many_models_where_one_whole_matrix_is_too_much(tmp_path, options):
    items = [f"q{number}" for number in range(12)]
    columns = {
        name: values.clip(2, 4) for name, values in survey(rows=200, items=items, blanks=0).items() if name in items
    }
    consortium = Consortium(tmp_path, {"ours": columns}, "protect")
    assert consortium.study(two_factors(items), **options).description["rows"] == 200
    assert fits_until_spent(consortium, [two_factors(items)] * 40, **options) > 12
    with pytest.raises(RefusedError, match="needs more higher moments"):
        consortium.fit_in_study(two_factors(items), **options, vcov=True)


def test_the_coordinator_sees_a_square_trace_but_not_the_matrix(monkeypatch):
    seen, read = [], SummaryScale.read

    def listen(scale, total):
        seen.append(residues.to_floats(total[:, scale.query.width :]))
        return read(scale, total)

    monkeypatch.setattr(SummaryScale, "read", listen)
    network, release = opened(rationed("by rows", PEOPLE), ONE, ordered=ITEMS)
    network.fit_in(release, ONE, ordered=ITEMS)
    monkeypatch.setattr(summary_scale, "residues", SimpleNamespace(**vars(residues) | {"uniform": no_pad}))
    network.fit_in(release, ONE, ordered=ITEMS)
    padded, bare = seen
    diagonal = np.equal(*np.triu_indices(33))
    assert bare[diagonal].min() > 0 > padded[diagonal].min()
    assert np.abs(bare).max() < 2.0**-100 * np.abs(padded).min()


def no_pad(stream, primes, *shape):
    return residues.zeros(primes, *shape)


def test_an_ordinal_invariance_sequence_is_compared_by_mean_scaled_differences():
    options = {"ordered": ITEMS, "group": "sex", "invariance": True}
    network, release = opened(rationed("by rows", PEOPLE), ONE, **options)
    comparison = network.fit_in(release, ONE, **options)["comparison"]
    pooled = pooled_fit(ONE, table(PEOPLE, LABELS), **options)["comparison"]
    assert [each["code"] for each in comparison["warnings"]] == ["mean-scaled-differences"]
    for own, exact in zip(comparison["models"][1:], pooled["models"][1:], strict=True):
        assert (own["chisq_scaled"], own["df_diff"]) == pytest.approx((exact["chisq_scaled"], exact["df_diff"]))
        assert own["chisq_diff"] == pytest.approx(exact["chisq_diff"], rel=0.2)


def test_models_on_what_one_pattern_alone_has_are_charged_to_that_pattern(tmp_path):
    """The 30 people have 90 such values, and a model takes 7 variances and 5 traces."""
    columns = normal(ROWS, "abcdef")
    columns |= {name: np.where(np.arange(ROWS) < 30, columns[name], np.nan) for name in "def"}
    consortium, options = Consortium(tmp_path, {"ours": columns}, "protect"), {"estimator": "MLR", "missing": "fiml"}
    consortium.study(variables=list(columns), **options)
    assert "could still spend it on the few" in consortium.sites["ours"].asked[0].findings[0].detail
    for _ in range(3):
        consortium.fit_in_study("a ~ b + c", **options)
    assert fits_until_spent(consortium, ["d ~ e + f"] * 9, **options) * (7 + 5) < 90 / 2


def test_ordinal_fits_with_other_covariates_are_charged_in_a_study_that_had_no_finding(tmp_path):
    columns = {name: PEOPLE[name][:160] for name in ("q0", "q1", "q2")}
    columns |= {f"x{bit}": (np.arange(160) >> bit & 1) * 1.0 for bit in range(2)}
    consortium, model = Consortium(tmp_path, {"ours": columns}), "f =~ q0 + q1 + q2; f ~ x0"
    consortium.study(f"{model} + x1", ordered=ITEMS[:3])
    assert consortium.found == {}
    assert fits_until_spent(consortium, [model] * 60, ordered=ITEMS[:3]) > 2


def test_a_group_under_another_number_gets_no_new_allowance():
    needs, query = needs_of("xy", group="sex", higher_moments=1), Kurtosis(point=None, variables=None)
    allowance = Allowance(Job("job", 1, "researcher", "", "ring", needs, ()), None, Clearance())
    allowance.require([query], SimpleNamespace(needs=needs, labels=["f", "m"]))
    with pytest.raises(UnsupportedError):
        allowance.require([structs.replace(query, group=1)], SimpleNamespace(needs=needs, labels=["a", "f", "m"]))


def test_two_robust_jobs_under_fiml_are_judged_by_their_smallest_pattern(tmp_path):
    columns = normal(ROWS)
    columns["c"][:12] = np.nan
    consortium, options = Consortium(tmp_path, {"ours": columns}), {"estimator": "MLR", "missing": "fiml"}
    consortium.fit("a ~~ b + c", **options)
    with consortium.refusing():
        consortium.fit("a ~~ 0.1*b + c", **options)
    assert consortium.found == {"ours": {"small-stratum"}}
