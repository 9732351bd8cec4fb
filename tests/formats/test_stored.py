"""Today's commands read everything that the released version stored."""

import json
import re

import pytest

import fedsem
from tests.formats.support import FACTS, JOBS, NODES, RELEASED, custodian, estimates, hold_of, run, unpack, verify_logs

EXPORTS, SAVED = RELEASED / "exports", RELEASED / "saved"
DATASETS = {"north": ["pupils", "staff"], "south": ["pupils", "staff"], "clinic": ["visits"]}


@pytest.fixture
def folder(tmp_path):
    return unpack(tmp_path)


def assert_coordinator_is_whole(home):
    def listed(*command):
        return json.loads(run("coordinator", *command, "--json", "--dir", home))

    assert run("coordinator", "fingerprint", "--dir", home).strip() == FACTS["fingerprints"]["coordinator"]
    assert {t["name"]: (t["role"], bool(t["expires"]), bool(t["revoked"])) for t in listed("token", "list")} == {
        "admin": ("admin", False, False),
        "researcher": ("researcher", False, False),
        "student": ("researcher", True, False),
        "leaver": ("researcher", False, True),
    }
    grants = {(grant["researcher"], grant["dataset"]) for grant in listed("grant", "list")}
    assert grants == {("student", "south/pupils"), *(("researcher", f"{node}/*") for node in NODES)}
    nodes = {node["name"]: (node["fingerprint"], sorted(node["datasets"])) for node in listed("node", "list")}
    assert nodes == {node: (FACTS["fingerprints"][node], DATASETS[node]) for node in NODES}
    # A job is held only while a server runs it.
    assert {job["id"]: (job["state"], job["datasets"], job["error"]) for job in listed("jobs")} == {
        job["id"]: (job["state"].replace("held", "queued"), job["request"]["datasets"], job["error"])
        for job in JOBS.values()
    }
    assert "is intact" in run("audit", "verify", "--dir", home, "--node", EXPORTS / "north.jsonl")


def test_the_coordinators_folder_opens(folder):
    assert_coordinator_is_whole(folder / "coordinator")


def test_the_coordinator_is_backed_up_and_restored(folder):
    run("coordinator", "backup", folder / "backup", "--dir", folder / "coordinator")
    run("coordinator", "restore", folder / "backup", "--dir", folder / "restored")
    assert_coordinator_is_whole(folder / "restored")


def test_the_coordinator_is_restored_into_postgresql(folder, postgres_url):
    run("coordinator", "restore", folder / "coordinator", "--dir", folder / "restored", "--database", postgres_url)
    assert not (folder / "restored" / "coordinator.db").exists()
    assert_coordinator_is_whole(folder / "restored")


@pytest.mark.parametrize("node", NODES)
def test_a_nodes_configuration_and_credentials_open(folder, node):
    assert custodian(folder, node, "fingerprint").strip() == FACTS["fingerprints"][node]
    shown = custodian(folder, node, "check")
    assert "No problems." in shown
    for dataset in DATASETS[node]:
        columns = (folder / node / f"{dataset}.csv").read_text().partition("\n")[0].split(",")
        variables = set(columns) - {"id"}  # the key is not on offer
        assert {dataset, "researcher", "student", *variables} <= set(re.findall(r"\w+", shown))


def listed_holds(text):
    """Each hold's job, state and rules, by its number."""
    holds = re.findall(r"(?ms)^Hold (\d+): job (\w+), (\w+)(.*?)(?=^Hold |\Z)", text)
    return {int(hold): (job, state, set(re.findall(r"Rule ([\w-]+):", rest))) for hold, job, state, rest in holds}


def expected_holds(node, states):
    return {
        hold_of(name, node): (JOBS[name]["id"], state, set(JOBS[name]["holds"][node]["rules"]))
        for name, state in states.items()
        if node in JOBS[name]["holds"]
    }


@pytest.mark.parametrize("node", NODES)
def test_decisions_for_good_are_listed(folder, node):
    states = dict.fromkeys(("linked", "set", "fiml", "finding-for-good"), "approved")
    states |= dict.fromkeys(("finding-barred", "roster-barred"), "rejected")
    assert listed_holds(custodian(folder, node, "review", "--standing")) == expected_holds(node, states)


def test_a_waiting_hold_is_shown_and_decided(folder):
    shown = custodian(folder, "clinic", "review")
    assert listed_holds(shown) == expected_holds("clinic", {"unfinished": "expires"})
    assert JOBS["unfinished"]["request"]["model"] in shown
    assert f"north/pupils ({FACTS['fingerprints']['north']})" in shown
    custodian(folder, "clinic", "review", "--approve", hold_of("unfinished", "clinic"))
    assert not listed_holds(custodian(folder, "clinic", "review"))


@pytest.mark.parametrize("node", NODES)
def test_a_nodes_log_tells_what_left(folder, node):
    for job in JOBS.values():
        if any(dataset.startswith(f"{node}/") for dataset in job["request"]["datasets"]):
            shown = custodian(folder, node, "log", "--job", job["id"])
            assert f"job {job['id']}, attempt 1, for researcher" in shown
            assert ("Aggregates were released." in shown) == (job["state"] == "done")
            assert "its agreement" not in shown  # A node of 0.1.0 sent its key before its custodian was asked.


def test_the_stored_logs_verify_and_begin_with_the_old_exports(folder):
    verify_logs(folder)
    run("audit", "export", "--dir", folder / "coordinator", "--output", folder / "coordinator.jsonl")
    for owner in ("coordinator", "north", "clinic"):
        old, new = ((place / f"{owner}.jsonl").read_bytes().splitlines()[1:] for place in (EXPORTS, folder))
        assert list(map(json.loads, new[: len(old)])) == list(map(json.loads, old))


def test_old_exports_verify():
    witnesses = [f"--node={EXPORTS / node}.jsonl" for node in ("north", "clinic")]
    key = FACTS["fingerprints"]["coordinator"]
    verdict = run("audit", "verify", EXPORTS / "coordinator.jsonl", "--fingerprint", key, *witnesses)
    assert re.findall(r"The log of (\w+) is intact", verdict) == ["north", "clinic", "coordinator"]


@pytest.mark.parametrize("owner", ["coordinator", "north"])
def test_a_changed_old_export_does_not_verify(folder, capsys, owner):
    export = folder / "exports" / f"{owner}.jsonl"
    export.write_bytes(export.read_bytes().replace(b'"researcher":"researcher"', b'"researcher":"student"', 1))
    run("audit", "verify", export, status=1)
    assert "audit-broken" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "kind", "phrase"),
    [
        ("result", fedsem.Result, "mood"),
        ("result-set", fedsem.ResultSet, "null"),
        ("comparison", fedsem.Comparison, "null"),
        ("check", fedsem.Check, "age"),
        ("check-set", fedsem.CheckSet, "null"),
    ],
)
def test_a_saved_output_loads_whole_and_is_reported(tmp_path, name, kind, phrase):
    file = SAVED / f"{name}.json"
    loaded, stored = fedsem.load(file), json.loads(file.read_bytes())
    assert type(loaded) is kind
    assert stored.pop("format") == 1
    assert loaded.to_dict() == stored
    run("report", file, "--output", tmp_path / "report.html")
    for text in (run("report", file), run("report", file, "--csv"), (tmp_path / "report.html").read_text("utf-8")):
        assert phrase in text


def test_saved_results_keep_their_numbers_and_are_compared():
    several = fedsem.load(SAVED / "result-set.json")
    assert estimates(fedsem.load(SAVED / "result.json")) == JOBS["linked"]["estimates"]
    assert estimates(several) == JOBS["set"]["estimates"]
    again, saved = fedsem.compare(dict(several)), fedsem.load(SAVED / "comparison.json")
    for new, old in zip(again.to_dict()["models"], saved.to_dict()["models"], strict=True):
        assert {name: new[name] for name in old} == pytest.approx(old)
