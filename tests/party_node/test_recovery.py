"""A node whose records have been rolled back or lost releases nothing, and a restore loses nothing that is newer."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

import fedsem
from fedsem_node.disclosure import gaps
from fedsem_node.home import NodeHome
from tests.party_node.sites import Federation, Site, command, eventually, people

MEANS = "x1 ~~ x2"
ROWS = people(351, seed=7)
UNGUARDED = [
    sys.executable,
    "-c",
    "from fedsem_node.recovery.continuity import Continuity; Continuity.require = lambda self: None\n"
    "from fedsem.cli import main; main()",
]


def total(federation, site):
    result = federation.client.fit(MEANS, site.dataset, meanstructure=True, timeout=60).to_dict()
    (mean,) = (row["est"] for row in result["parameters"] if (row["lhs"], row["op"]) == ("x1", "~1"))
    return mean * result["fit"]["ntotal"]


def put_back(copy, site):
    shutil.rmtree(site.home.folder)
    shutil.copytree(copy, site.home.folder)


def audit(federation, site):
    export = federation.folder / "export.jsonl"
    export.write_text(site.do("log", "--export"))
    return command("audit", "verify", "--dir", federation.folder / "coordinator", "--node", export)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A node is backed up while it runs, releases 350 rows, is backed up again, and gains one person."""
    folder = tmp_path_factory.mktemp("recovery")
    with closing(Federation(folder)) as federation:
        (site,) = federation.join({"clinic": ROWS[:350]}, rules={"waive": ["new-roster"]})
        site.do("backup", folder / "before.zip")
        shutil.copytree(site.home.folder, folder / "before")
        first = total(federation, site)
        study = federation.client.study("Forgotten", MEANS, wait=False)
        (hold,) = eventually(lambda: json.loads(site.do("review", "--json")))
        site.do("review", "--approve", hold["id"])
        eventually(lambda: federation.client.studies()[0]["state"] == "ready")
        site.do("backup", folder / "after.zip")
        site.stop()
        shutil.copytree(site.home.folder, folder / "after")
        ROWS.write_csv(site.file)
        yield SimpleNamespace(folder=folder, federation=federation, site=site, first=first, study=study)


@pytest.fixture
def copy(story, tmp_path):
    """The node as it was after the release. It is never started."""
    site = Site(tmp_path, "clinic")
    shutil.copytree(story.folder / "after", site.home.folder)
    return site


def test_a_node_put_back_from_a_copy_would_give_a_person_away_and_is_stopped(story):
    federation, site = story.federation, story.site
    put_back(story.folder / "before", site)
    site.start(UNGUARDED)
    site.await_connection()
    assert total(federation, site) - story.first == pytest.approx(ROWS["x1"][350], abs=1e-6)
    site.stop()

    put_back(story.folder / "before", site)
    assert "agrees" not in audit(federation, site)[1]
    site.start()
    site.await_connection()
    with pytest.raises(fedsem.RefusedError, match="fedsem node recover") as refusal:
        total(federation, site)
    assert refusal.value.code == "node-behind"
    assert "node-behind" in site.attempt("health")[1]
    assert site.do("recover").count("Forgotten: job") == 3
    assert "have a gap" in site.attempt("check")[1]
    status, output = audit(federation, site)
    assert status == 1
    assert "The log of clinic lacks what it sent" in output

    assert "backup-not-current" in site.attempt("recover", "--accept", "--backup-is-current")[1]
    site.do("recover", "--accept")
    eventually(lambda: site.attempt("health")[0] == 0)
    job = federation.client.submit(MEANS, site.dataset, meanstructure=True)
    (hold,) = eventually(lambda: json.loads(site.do("review", "--json")))
    assert "has forgotten some releases" in site.do("review")
    site.do("review", "--protect", hold["id"])
    assert 280 < federation.client.result(job).to_dict()["fit"]["ntotal"] < 348
    assert "no gap" in site.do("recover")
    eventually(lambda: story.study.id in site.do("studies"))
    site.do("studies", "--end", story.study.id)
    eventually(lambda: federation.client.studies()[0]["state"] == "ended")
    status, output = audit(federation, site)
    assert status == 0
    assert "its custodian accepted the gap" in output

    site.process.kill()
    site.stop()
    assert "is not running" in site.attempt("health")[1]


@pytest.mark.parametrize("lost", [["ledger.db", "ledger.key"], ["ledger.db"], ["ledger.key"]])
def test_a_lost_ledger_is_never_silently_made_anew(copy, lost):
    for name in lost:
        (copy.home.state / name).unlink()
    for _ in range(2):
        assert "no gap" not in copy.attempt("recover")[1]
    copy.do("recover", "--accept")
    assert "no gap" in copy.do("recover")


def test_an_old_ledger_under_a_newer_log_is_a_gap_until_the_right_one_is_back(story, copy):
    copy.home.ledger.unlink()
    assert "ledger.db, ledger.key" in copy.do("restore", story.folder / "before.zip")
    assert "not the one that the log knows" in copy.do("recover")
    assert "ledger.db, ledger.key" in copy.do("restore", story.folder / "after.zip")
    assert "no gap" in copy.do("recover")


def test_a_ledger_that_version_1_logged_no_marks_of_is_missed_too(copy):
    with closing(sqlite3.connect(copy.home.log)) as log, log:
        log.execute("DELETE FROM latest")
    assert "no gap" in copy.do("recover")
    copy.home.ledger.unlink()
    copy.home.ledger_secret.unlink()
    assert "not the one that the log knows" in copy.do("recover")


def test_an_old_backup_replaces_nothing_that_is_newer(story, copy):
    copy.configure(researchers=[])
    assert "nothing, as the node has lost nothing" in copy.do("restore", story.folder / "before.zip")
    copy.home.ledger_secret.unlink()
    assert "UTC: ledger.key." in copy.do("restore", story.folder / "before.zip")
    assert "no gap" in copy.do("recover")
    assert "nobody yet" in copy.do("check")


@pytest.mark.parametrize("damaged", ["log", "ledger", "credentials", "config"])
def test_a_damaged_file_is_replaced_and_kept(story, copy, damaged):
    path = getattr(copy.home, damaged)
    path.write_bytes(b"scrambled" * 1000)
    assert path.name in copy.do("restore", story.folder / "after.zip")
    assert next(copy.home.state.glob(f"replaced-*/{path.name}")).read_bytes().startswith(b"scrambled")
    assert ("no gap" in copy.do("recover")) == (damaged != "log")


def test_a_node_restored_whole_takes_nobodys_word_that_it_is_up_to_date(story, tmp_path):
    site = Site(tmp_path, "moved")
    site.do("restore", story.folder / "after.zip")
    assert "restored from a backup" in site.do("recover")
    assert "Aggregates were released." in site.do("log")
    for path in (story.folder / "after.zip", site.home.credentials, site.home.ledger, site.home.state):
        assert not path.stat().st_mode & 0o077


@pytest.mark.parametrize(("vouching", "doubts"), [([], 1), (["--backup-is-current"], 0)])
def test_a_restored_node_doubts_its_ledger_unless_its_custodian_vouches(story, tmp_path, vouching, doubts):
    site = Site(tmp_path, "moved")
    site.do("restore", story.folder / "after.zip")
    site.do("recover", "--accept", *vouching)
    with closing(sqlite3.connect(site.home.ledger)) as ledger:
        assert gaps.count(ledger) == doubts


def test_restore_and_backup_refuse_what_would_lose_something(story, copy, tmp_path):
    backup, other = story.folder / "after.zip", Site(tmp_path, "other")
    other.do("init")
    assert "other-node" in other.attempt("restore", backup)[1]
    assert "backup-exists" in copy.attempt("backup", backup)[1]
    assert "no-gap" in copy.attempt("recover", "--accept")[1]
    whole = backup.read_bytes()
    for broken in (whole[:-100], whole[:3000] + bytes(50) + whole[3050:], b""):
        (tmp_path / "broken.zip").write_bytes(broken)
        assert "bad-backup" in copy.attempt("restore", tmp_path / "broken.zip")[1]
    with NodeHome(copy.home.folder).exclusive():
        assert "node-running" in copy.attempt("restore", backup)[1]
