"""Studies at a real coordinator, through the researcher's client, with scripted nodes."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import polars as pl
import pytest

import fedsem
from fedsem_coordinator.studies.request import StudyRequest, fit_options
from fedsem_protocol.wire.transport import STUDIES, CatalogColumn, StudyNews, StudySync
from tests.coordinator.harness import Holding, Server, code_of
from tests.protocol.harness import dataset

WIDEST = "y ~ x + z"


def people(seed, rows=200):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, rows))
    z[:20] = np.nan
    return {"x": x, "z": z, "y": 0.5 * x + noise, "sex": rng.integers(0, 2, rows) * 1.0, "arm": np.arange(rows) % 3.0}


def site_of(server, seed):
    site = server.site(dataset(people(seed)))
    levels = {"sex": ("0", "1"), "arm": ("0", "1", "2")}
    variables = tuple(CatalogColumn(name, "number", levels=levels.get(name, ())) for name in people(0))
    site.offer = msgspec.structs.replace(site.offer, variables=variables)
    site.connect()
    return site


def client_of(server, *sites):
    person = server.researcher(*(site.path for site in sites))
    return fedsem.Client(server.url, person.token), person


def estimates(result):
    return [value for row in result.to_dict()["parameters"] for value in (row["est"], row["se"])]


def until(study, condition):
    for _ in range(400):
        if condition(status := study.status()):
            return status
        time.sleep(0.05)
    pytest.fail(str(status))


@pytest.fixture(scope="module")
def ready(server):
    """A study whose nodes have gone offline, its rows as one table, and its researcher."""
    with site_of(server, 1) as north, site_of(server, 2) as south:
        client, person = client_of(server, north, south)
        options = {"group": ["sex", "arm"], "group_equal": "regressions", "where": "x > -1", "define": {"w": "x * x"}}
        study = client.study("Trial", WIDEST, variables=["arm"], **options)
    rows = pl.concat([pl.DataFrame(people(seed)) for seed in (1, 2)]).drop_nans().filter(pl.col("x") > -1)
    return study, rows.with_columns(w=pl.col("x") ** 2), person, (north, south)


@pytest.mark.parametrize(
    ("model", "own", "pooled"),
    [
        ("y ~ x", {}, {}),
        ("y ~ w + z", {"estimator": "GLS"}, {"estimator": "GLS"}),
        (WIDEST, {"group": "sex"}, {"group": "sex", "group_equal": "regressions"}),
        (WIDEST, {"group": "arm", "group.equal": []}, {"group": "arm"}),
    ],
)
def test_a_fit_has_the_studys_rows_and_options_and_takes_no_round(ready, model, own, pooled):
    study, rows, *_ = ready
    result = study.fit(model, **own)
    assert estimates(result) == pytest.approx(estimates(fedsem.fit(model, rows, **pooled)), abs=1e-6)
    assert (result.to_dict()["federation"]["rounds"], result.to_dict()["federation"]["study"]) == (0, study.id)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ sex", {}),
        ("y ~ x", {"where": None}),
        ("y ~ x", {"missing": "fiml"}),
        ("y ~ x", {"estimator": "MLR"}),
        ("y ~ x", {"mode": "trusted"}),
        ("y ~ w", {"define": {"w": "x * z"}}),
    ],
)
def test_a_fit_that_needs_more_is_refused(ready, model, options):
    assert code_of(ready[0].fit, model, **options) == "outside-study"


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_category_of_three_codes_gets_no_slope(server, is_declared):
    levels = {"sex": ("0", "1"), "arm": ("0", "1", "2")}
    site = server.site(dataset(people(1)))
    categories = [CatalogColumn(name, "category", levels=its * is_declared) for name, its in levels.items()]
    numbers = [CatalogColumn(name, "number") for name in "xy"]
    site.offer = msgspec.structs.replace(site.offer, variables=(*numbers, *categories))
    site.connect()
    with site:
        client, rows = client_of(server, site)[0], pl.DataFrame(people(1))
        study = client.study("Arms", "y ~ x + sex", variables=["arm", "x:arm"])
        assert code_of(client.fit, "y ~ arm") == code_of(study.fit, "y ~ arm + x:arm") == "category-slope"
        assert code_of(client.study, "Arms", "y ~ x:arm") == code_of(study.fit, "y ~ x:arm") == "category-slope"
        assert estimates(study.fit("arm ~ sex")) == pytest.approx(estimates(fedsem.fit("arm ~ sex", rows)))
        for define in ({"arm": "arm"}, {"arm": "arm == 1"}):
            expected = estimates(fedsem.fit("y ~ arm", rows, define=define))
            assert estimates(client.fit("y ~ arm", define=define)) == pytest.approx(expected)


def test_a_study_says_what_its_dropped_rows_would_take(ready):
    warnings = {each["code"]: each["message"] for each in ready[0].fit("y ~ x").to_dict()["warnings"]}
    assert warnings["rows-dropped"].endswith("need a new study.")


def test_a_mistyped_level_troubles_no_custodian(server):
    site = server.site(dataset(people(1)))
    variables = (*(CatalogColumn(name, "number") for name in "xy"), CatalogColumn("sex", "text", levels=("f", "m")))
    site.offer = msgspec.structs.replace(site.offer, variables=variables)
    site.connect()
    client, person = client_of(server, site)
    with pytest.raises(fedsem.FedsemError, match=r"filter: line 1, column 16: sex has no level 'female'.* are f, m"):
        client.study("Women", "y ~ x", where="x > 0 & sex == 'female'")
    for text in ("sex == 'male'", "sex %in% c('a', 'b')", "sex != 'F'", "ifelse(sex == 'M', y, 0)"):
        assert code_of(client.study, "Men", "y ~ x", define={"x": text}) == "unknown-level"
    for where in ("sex != 'unknown'", "sex %in% c('F', 'f')", "x > 0 | sex == 'other'"):
        person.ok("POST", "/v1/check", json={"model": "y ~ x", "datasets": [site.path], "options": {"where": where}})


def test_a_text_predictor_is_refused_with_a_dummy_to_define(server):
    site = server.site(dataset(people(1)))
    variables = (CatalogColumn("y", "number"), CatalogColumn("sex", "category", levels=("f", "m")))
    site.offer = msgspec.structs.replace(site.offer, variables=variables)
    site.connect()
    with site, pytest.raises(fedsem.FedsemError, match="define a dummy such as sex == 'm'") as refusal:
        client_of(server, site)[0].study("Sexes", "y ~ sex")
    assert refusal.value.code == "not-numeric"


def test_only_the_studys_own_model_inherits_its_constraints():
    found = [fit_options({"constraints": "a > 0"}, {}, "y ~ a*x", is_widest).constraints for is_widest in (True, False)]
    assert found == ["a > 0", None]


def test_what_mimic_ties_does_not_reach_a_configural_model():
    inherited = StudyRequest(title="Mplus", options={"mimic": "Mplus", "group": "sex"}).inherited()
    found = [fit_options(inherited, own, "f =~ a + b + c", True).group_equal for own in ({}, {"invariance": True})]
    assert found == [("loadings", "intercepts"), ()]


def test_a_smaller_model_inherits_only_the_exemptions_that_it_has():
    inherited = {"group": "sex", "group_equal": ["loadings"], "group_partial": ["f=~b", "g =~ e", "b~1"]}
    assert fit_options(inherited, {}, "f =~ a + b + c", is_widest=False).group_partial == ("f=~b", "b~1")


@pytest.mark.parametrize(
    ("inherited", "own", "estimator"),
    [
        ({"ordered": True, "estimator": "WLSMV"}, {"ordered": False}, "ML"),
        ({"ordered": True, "estimator": "WLSMV"}, {"ordered": ["false"]}, "ML"),
        ({"ordered": True, "estimator": "WLSMV"}, {"ordered": False, "estimator": "MLR"}, "MLR"),
        ({"ordered": True, "estimator": "ULSMV"}, {"ordered": ["a"]}, "ULSMV"),
        ({"estimator": "MLR"}, {"ordered": True}, "WLSMV"),
        ({"estimator": "MLR"}, {"ordered": False}, "MLR"),
    ],
)
def test_a_studys_estimator_is_inherited_only_for_its_own_kind_of_variable(inherited, own, estimator):
    assert fit_options(inherited, own, "f =~ a + b + c", is_widest=True).estimator == estimator


def test_the_description_and_the_moments_are_the_pooled_ones(ready):
    study, rows, *_ = ready
    found, pooled = study.describe().to_dict(), fedsem.describe(rows, study.variables).to_dict()
    assert (found["rows"], found["found"], sum(found["dropped"].values())) == (len(rows), 400, 400 - len(rows))
    for ours, theirs in zip(found["variables"], pooled["variables"], strict=True):
        column = rows[ours["name"]]
        assert (ours["mean"], ours["sd"]) == pytest.approx((column.mean(), column.std()))
        assert (theirs["mean"], theirs["sd"], theirs["levels"]) == (
            pytest.approx(ours["mean"]),
            pytest.approx(ours["sd"]),
            ours["levels"],
        )
    assert [group["column"] for group in found["groups"]] == ["sex"] * 2 + ["arm"] * 3
    (everyone,) = study.moments()["groups"]
    assert np.allclose(everyone["covariance"], np.cov(rows[study.variables].to_numpy().T))


def test_one_request_submits_a_fit_and_returns_its_result(ready):
    study, _, person, _ = ready
    request = {
        "params": {"wait": 20},
        "json": {"model": "y ~ x", "study": study.id},
        "headers": {"Idempotency-Key": "k"},
    }
    first, again = (person.ok("POST", "/v1/jobs", **request) for _ in range(2))
    assert first == again
    assert first["result"] == person.result(first["id"])
    assert first["id"] in [job["id"] for job in study.jobs()]


def test_only_those_who_are_named_and_still_granted_may_use_a_study(server):
    with site_of(server, 1) as site:
        (client, _), (colleague, named), (stranger, _) = (client_of(server, site) for _ in range(3))
        ungranted = server.researcher()
        assert code_of(client.study, "Shared", WIDEST, researchers=[ungranted.name]) == "unknown-dataset"
        study = client.study("Shared", WIDEST, researchers=[named.name])
    assert colleague.open_study(study.id).fit().converged
    assert stranger.studies() == []
    assert code_of(stranger.fit, "y ~ x", study=study.id) == "unknown-study"
    server.admin.ok("DELETE", "/v1/admin/grants", params={"researcher": named.name, "dataset": site.path})
    assert code_of(colleague.open_study(study.id).describe) == "unknown-dataset"


def test_a_node_learns_of_every_fit_and_can_end_only_its_own_studies(server):
    with site_of(server, 1) as site:
        client, person = client_of(server, site)
        study = client.study("Watched", WIDEST)
    jobs = [study.fit(model).to_dict()["federation"]["job"] for model in ("y ~ x", "y ~ z")]
    outsider = server.site()
    assert outsider.call(STUDIES, StudySync({study.id: 0}, (study.id,)), StudyNews).fits == {}
    news = site.call(STUDIES, StudySync({study.id: 1, "lost": 0}), StudyNews)
    assert [(fit.job, fit.researcher, fit.model) for fit in news.fits[study.id]] == [(jobs[1], person.name, "y ~ z")]
    assert news.ended == ("lost",)
    assert site.call(STUDIES, StudySync({}, (study.id,)), StudyNews).ended == (study.id,)
    assert study.status()["ended_by"] == f"node:{site.name}"
    assert (code_of(study.fit, "y ~ x"), code_of(study.describe)) == ("study-ended", "study-ended")
    assert client.result(jobs[0]).converged
    kinds = [entry["kind"] for entry in server.entries(job=study.id) if entry["kind"].startswith("study")]
    assert kinds == ["study-submitted", "study-ready", "study-ended"]


def test_a_waiting_study_outlasts_absent_nodes_and_restarts_and_its_release_goes_with_it(tmp_path):
    limits = {"max_attempts": 1, "vanish_seconds": 0.3, "offline_seconds": 0.2, "running_jobs": 1}
    with Server(tmp_path / "home", **limits) as server, site_of(server, 1) as north:
        north.custodian, south = Holding(north.custodian.data), site_of(server, 2)
        client, _ = client_of(server, north, south)
        study = client.study("Patient", WIDEST, wait=False)
        before = until(study, lambda status: len(status["waiting_for"]) == 2)
        assert [(each["node"], each["reason"]) for each in before["waiting_for"]] == [
            (north.name, "custodian"),
            (south.name, "offline"),
        ]
        assert code_of(study.fit) == "study-not-ready"
        server.kill()
        server.start()
        after = until(study, lambda status: status["state"] == "held")
        assert after["waiting_for"][0] == before["waiting_for"][0]
        with south:
            assert client.fit("y ~ x", [south.path]).converged  # The study takes no slot.
            north.custodian.approved.set()
            expected = estimates(study.wait(timeout=30).fit())
        server.kill()
        server.start()
        assert estimates(study.fit()) == expected
        server.kill()
        today = datetime.now(UTC).date()
        with closing(sqlite3.connect(server.folder / "coordinator.db", isolation_level=None)) as database:
            database.execute("UPDATE studies SET job = replace(job, ?, ?)", (before["ends"], str(today - timedelta(1))))
            assert database.execute("SELECT count(*) FROM releases").fetchone() == (1,)
            server.start()
            assert until(study, lambda status: status["state"] == "ended")["ended_by"] == "date"
            study.close()
            assert database.execute("SELECT count(*) FROM releases").fetchone() == (0,)


def test_a_held_job_points_to_studies_and_waits_for_a_node_that_goes_away(tmp_path):
    with Server(tmp_path / "home", vanish_seconds=0.3, offline_seconds=0.2, poll_seconds=0.2) as server:
        with site_of(server, 1) as north, site_of(server, 2) as south:
            north.custodian = Holding(north.custodian.data)
            client, person = client_of(server, north, south)
            job = client.submit("y ~ x")
            assert "open a study" in person.until(job, "held")["message"]
            south.__exit__()
            while len((status := client.status(job))["waiting_for"]) < 2:
                assert client.status(job, 5, status["version"])["state"] == "held"
            time.sleep(0.5)
            south.restart()
            with south:
                north.custodian.approved.set()
                assert client.result(job, timeout=30).converged
        assert (client.status(job)["interruptions"], client.status(job)["was_held"]) == (0, False)


def test_an_admin_can_limit_the_wait_for_an_absent_node(tmp_path):
    with Server(tmp_path / "home", absence_seconds=0.2, offline_seconds=0.2, reconnect_seconds=0.2) as server:
        client, _ = client_of(server, site := site_of(server, 1))
        assert code_of(client.fit, "y ~ x", wait_for_nodes=True, timeout=30) == "node-lost"
        assert server.entries(node=site.name, kind="job-failed")
