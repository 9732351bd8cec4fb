"""Jobs from submission to result."""

import csv
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.coordinator.harness import MODEL, Holding, columns, refusal, slope
from tests.protocol.harness import dataset


@pytest.mark.parametrize("mode", ["ring", "trusted"])
def test_linked_nodes_give_the_pooled_answer_and_every_envelope_is_logged(server, mode):
    data, researcher = columns(), server.researcher("*")
    halves = [dataset({name: data[name]}, keys=range(100)) for name in "xy"]
    with server.site(halves[0]) as left, server.site(halves[1]) as right:
        job = researcher.submit(left, right, mode=mode)
        result = researcher.result(job)
    assert slope(result) == pytest.approx(np.polyfit(data["x"], data["y"], 1)[0], rel=1e-6)
    entries = server.entries(job=job)
    sizes = [entry["size"] for entry in entries if entry["signature"]]
    assert (len(sizes), sum(sizes)) == (result["federation"]["messages"], result["federation"]["bytes"])
    assert [entry["kind"] for entry in entries if not entry["signature"]] == [
        "job-submitted",
        "attempt-started",
        "job-done",
    ]


@pytest.mark.parametrize(
    ("change", "error", "named"),
    [
        ({"model": "y ~ body mass"}, "ModelError", "line 1"),
        ({"model": "y ~ xx"}, "DataError", "xx"),
        ({"model": "y ~ x\n" * 50_000}, "ModelError", "limit"),
        ({"datasets": ["nowhere/data"]}, "DataError", "nowhere/data"),
        ({"options": {"estimater": "ML"}}, "ModelError", "estimator"),
        ({"mode": "star"}, "ModelError", "mode"),
        ({"estimator": "ML"}, "ModelError", "estimator belongs in options"),
    ],
)
def test_bad_input_is_refused_before_any_node_hears(server, change, error, named):
    researcher, site = server.researcher("*"), server.site()
    response = researcher.post_job(site, **change)
    refusal(response, 422)
    assert response.json()["error"] == error
    assert named.lower() in response.json()["detail"].lower()
    assert not server.entries(node=site.name, kind="open")


@pytest.mark.parametrize(
    ("media_type", "body", "advice"),
    [
        ("application/x-www-form-urlencoded", '{"model": "y ~ x"}', "Content-Type: application/json"),
        ("application/json", '{"model": "y ~ x\nx ~ z"}', "not JSON at character 16"),
    ],
)
def test_a_slip_with_curl_is_explained(server, media_type, body, advice):
    response = server.researcher("*").http.post("/v1/jobs", content=body, headers={"Content-Type": media_type})
    assert refusal(response, 422) == "invalid-request"
    assert advice in response.json()["detail"]


@pytest.mark.parametrize("text", ["\x00", "\ud800"], ids=["nul", "surrogate"])
def test_text_that_no_database_can_store_does_no_harm(server, text):
    researcher = server.researcher("*")
    with server.site() as site:
        changes = [{"model": f"{MODEL} # {text}"}, {"model": {text: MODEL}}, {"datasets": [text]}, {text: 1}]
        changes += [{"options": options} for options in ({text: 1}, {"group": text}, {"estimator": text})]
        for change in changes:
            body = json.dumps({"model": MODEL, "datasets": [site.path]} | change)
            response = researcher.http.post("/v1/jobs", content=body, headers={"Content-Type": "application/json"})
            if response.is_success:
                assert researcher.result(response.json()["id"])
            else:
                assert refusal(response, 422)


def test_an_offline_node_ends_the_job_by_name(server):
    researcher, absent = server.researcher("*"), server.site()
    absent.poll()
    time.sleep(0.6)
    with server.site() as present:
        job = researcher.submit(present, absent)
        assert absent.name in researcher.failure(job)["detail"]
    assert refusal(researcher.http.get(f"/v1/jobs/{job}/result?wait=0.05"), 409) == "node-offline"
    assert not server.entries(job=job, kind="open")


def test_one_key_is_one_job(server):
    researcher, other, key = server.researcher("*"), server.researcher("*"), {"Idempotency-Key": "k"}
    with server.site() as site, ThreadPoolExecutor(4) as pool:
        (job,) = set(pool.map(lambda _: researcher.submit(site, headers=key), range(4)))
        researcher.result(job)
        assert researcher.submit(site, headers=key) == job != other.submit(site, headers=key)
        assert refusal(researcher.post_job(site, model="x ~ y", headers=key), 409) == "idempotency-conflict"


def test_a_held_job_takes_no_slot_and_resumes(server):
    researcher, holder = server.researcher("*"), server.site()
    holder.custodian = Holding(holder.custodian.data)
    with holder, server.site() as free:
        held = researcher.submit(holder)
        assert researcher.until(held, "held")["nodes"] == [
            {"node": holder.name, "state": "held", "rules": ["new-roster"]}
        ]
        assert refusal(researcher.http.get(f"/v1/jobs/{held}/result"), 409) == "job-not-finished"
        assert researcher.result(researcher.submit(free))["converged"]
        assert [job["id"] for job in researcher.ok("GET", "/v1/jobs?state=held")["jobs"]] == [held]
        holder.custodian.approved.set()
        result = researcher.ok("GET", f"/v1/jobs/{held}/result?wait=30")
        assert result["federation"]["holds"] == [{"node": holder.name, "rule": "new-roster"}]
        assert result == researcher.result(held)
    assert len(server.entries(job=held, kind="job-held")) == 1


def test_one_researchers_queue_is_bounded_and_blocks_nobody_else(server):
    busy, other = server.researcher("*"), server.researcher("*")
    with server.site() as free:
        slow = server.site()
        first = busy.submit(slow)
        slow.opened()
        queued = [busy.submit(free), busy.submit(free)]
        assert refusal(busy.post_job(free), 429) == "too-many-jobs"
        assert other.result(other.submit(free))["converged"]
        assert busy.ok("GET", f"/v1/jobs/{queued[0]}")["state"] == "queued"
        for job in (queued[0], first):
            busy.ok("POST", f"/v1/jobs/{job}/cancel")
        assert busy.result(queued[1])["converged"]
    assert refusal(busy.http.get(f"/v1/jobs/{first}/result"), 409) == "job-cancelled"
    page = busy.ok("GET", "/v1/jobs?limit=2")
    rest = busy.ok("GET", "/v1/jobs", params={"before": page["next"]})
    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == [*reversed(queued), first]


def test_several_models_are_compared_and_presented_with_their_names_as_text(server):
    researcher, hostile = server.researcher("*"), "=<script>1</script>"
    with server.site() as site:
        job = researcher.submit(site, model={hostile: MODEL, "none": "y ~ 0*x"})
        together = researcher.result(job)["comparison"]["models"]
    assert researcher.ok("POST", "/v1/compare", json={"jobs": [job]})["models"] == together
    assert [model["df_diff"] for model in together] == [None, 1]
    for names, code in ((["none"], "not-comparable"), (["none", "absent"], "unknown-model")):
        assert code in researcher.http.post("/v1/compare", json={"jobs": [job], "models": {job: names}}).text
    rows = list(csv.DictReader(io.StringIO(researcher.http.get(f"/v1/jobs/{job}/result.csv").text)))
    assert rows[0]["model"] == f"'{hostile}"
    assert "&lt;script&gt;" in researcher.http.get(f"/v1/jobs/{job}/report").text
    assert "<svg" in researcher.http.get(f"/v1/jobs/{job}/diagram?model=none").text
    assert refusal(researcher.http.get(f"/v1/jobs/{job}/diagram?model=other"), 422) == "unknown-model"


def test_a_check_needs_no_data_and_reports_an_unidentified_model(server):
    check = server.researcher().ok("POST", "/v1/check", json={"model": "f =~ NA*a + b + c + d"})
    assert (check["identified"], check["latent"]) == (False, ["f"])
