import contextlib
import gc
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import polars as pl
import pytest

import fedsem
from fedsem.rehearsals.sites import sites_of
from tests.party_node.sites import MODEL, assert_same_fit, eventually, people

POOLED = people(400).with_columns(dose=pl.int_range(400) % 2 + 0.5, weight=pl.lit("70")).with_row_index()
POOLED[3, "weight"] = "12kg"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A mixed partition, from a file, a polars frame and a pandas frame."""
    file = tmp_path_factory.mktemp("data") / "Städtische Klinik.csv"
    POOLED.select("id", "x3", "x4", "dose", "weight").reverse().write_csv(file)
    left = POOLED.select("id", "x1", "x2")
    with fedsem.rehearsal([file, left[:150], left[150:].to_pandas()], key="id") as client:
        yield client


@pytest.mark.parametrize("mode", ["ring", "trusted"])
def test_it_gives_the_pooled_fit(client, mode):
    result = client.fit(MODEL, mode=mode)
    assert_same_fit(result, fedsem.fit(MODEL, POOLED))
    assert result.to_dict()["federation"]["partition"] == "mixed"


def test_holds_are_approved_and_listed(client):
    holds = client.fit("x3 ~ x4", "Stadtische-Klinik/data").to_dict()["federation"]["holds"]
    assert {"node": "Stadtische-Klinik", "rule": "new-roster"} in holds


def test_a_number_at_one_node_can_be_the_group(client):
    assert_same_fit(client.fit(MODEL, group="dose"), fedsem.fit(MODEL, POOLED, group="dose"))


def test_a_bad_column_fails_only_the_jobs_that_use_it(client):
    with pytest.raises(fedsem.DataError, match="weight at Stadtische-Klinik") as failure:
        client.fit("x1 ~ weight")
    assert failure.value.code == "bad-column"
    assert "line 398 has words or signs beside its number" in failure.value.message
    assert "12kg" not in failure.value.message


def test_the_admins_token_opens_the_audit_log(client):
    def ask(token):
        return httpx.get(f"{client.url}/v1/audit", headers={"Authorization": f"Bearer {token}"}, trust_env=False)

    assert (ask(client.admin_token).status_code, ask(client.token).status_code) == (200, 403)


def test_duplicate_keys_end_the_job_and_exit_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("FEDSEM_DATABASE", "postgresql://127.0.0.1:1/real")
    with fedsem.rehearsal([pl.concat([people(), people(1)])], key="id") as client:
        with pytest.raises(fedsem.DataError, match=r"duplicate keys.*rows 1 and 301"):
            client.fit(MODEL)
        assert processes_in(tmp_path)
    assert not list(tmp_path.iterdir())
    assert not processes_in(tmp_path)


@pytest.mark.parametrize(
    ("files", "key", "code"),
    [
        (["absent.csv"], None, "source-not-found"),
        ([people()], "nhs", "unknown-variable"),
        ([people()], ["id", None], "bad-key"),
        ("one.csv", None, "no-files"),
        ([], None, "no-files"),
        ([42], None, "unknown-format"),
    ],
)
def test_bad_input_is_named_at_the_start(files, key, code, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(fedsem.DataError) as failure, fedsem.rehearsal(files, key):
        pass
    assert failure.value.code == code
    assert not processes_in(tmp_path)


def test_everything_goes_when_the_parent_is_killed(tmp_path, monkeypatch):
    people().write_csv(tmp_path / "site.csv")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    script = "import fedsem\nwith fedsem.rehearsal(['site.csv']):\n    input('up\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"up\n"
        parent.kill()
    eventually(lambda: not processes_in(scratch) and not list(scratch.iterdir()))


def test_named_sites_last_until_their_client_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    client = fedsem.rehearsal({"school": people().select("id", "x1"), "St Mary": people().select("id", "x2")})
    assert client.datasets == ["school/data", "St-Mary/data"]
    with pytest.raises(fedsem.DataError, match="name the column that links them"):
        client.fit("x1 ~ x2")
    del client
    gc.collect()
    assert not processes_in(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_misspelt_key_is_corrected():
    with pytest.raises(fedsem.DataError, match=r"no key column ID\. Did you mean id\?"):
        fedsem.rehearsal([people()], "ID")


def test_nodes_get_valid_and_different_names():
    files = ["a/site.csv", "b/Site.csv", "coordinator.csv", "学校.csv", "-x y.csv", "n" * 90, people()]
    names = [site.name for site in sites_of(files, None)]
    assert names == ["site", "Site-2", "coordinator-2", "node4", "x-y", "n" * 56, "node7"]


def processes_in(folder):
    """Those whose command line names this folder."""
    if not Path("/proc").is_dir():
        pytest.skip("needs /proc")
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [entry] if bytes(folder) in entry.read_bytes() else []
    return found
