"""The rules that compare a release with earlier ones, and what the ledger keeps for them."""

import hashlib
import sqlite3
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsem_base.errors import ConfigError
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_node.disclosure import Policy, Rules
from fedsem_node.disclosure.fingerprints import of_keys, sketches
from fedsem_node.disclosure.unit_sets import UnitSet
from fedsem_node.disclosure.vault import Vault
from tests.party_node.policy.desk import Desk, dataset, exposure, ignore, job, normal, take

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
ROW = np.arange(300)
PEOPLE = normal(300)
DATA = dataset(PEOPLE)


@pytest.fixture(params=["keyed", "keyless"])
def source(request):
    """A version of the source, with these of the people in this order."""

    def version(rows=ROW, **changed):
        keys = [f"person {row}" for row in rows] if request.param == "keyed" else None
        return dataset(take(PEOPLE | changed, rows), keys=keys)

    return version


def size(desk):
    with closing(sqlite3.connect(desk.path)) as db:
        return [db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ("releases", "sets")]


@quick
@given(st.sets(st.integers(0, 400), min_size=1))
def test_sets_survive_packing(units):
    assert UnitSet.of(np.array(list(units))).units.tolist() == sorted(units)


@quick
@given(st.integers(0, 2**32), st.integers(0, 12), st.integers(0, 12), st.booleans())
def test_differencing_counts_people_whatever_their_order(seed, lost, gained, keyed):
    rng = np.random.default_rng(seed)
    people = rng.permutation(300)
    keys = (lambda rows: list(rows)) if keyed else (lambda rows: None)
    with tempfile.TemporaryDirectory() as folder:
        desk = Desk(Path(folder) / "ledger.db")
        desk.trips(dataset(PEOPLE, keys=keys(ROW)), rows=people[:200])
        order = rng.permutation(300)
        rows = np.flatnonzero(np.isin(order, people[lost : 200 + gained]))
        trips = desk.trips(dataset(take(PEOPLE, order), keys=keys(order)), rows=rows)
    # At exactly ten, the hat values may be a little over a tenth.
    assert lost + gained == 10 or ("differencing" in trips) == (0 < lost + gained < 10)


@pytest.mark.parametrize(("change", "is_held"), [(1, True), (9, True), (10, False), (100, False)])
@pytest.mark.parametrize("order", [1, -1], ids=["removed", "added"])
def test_rows_added_or_removed(desk, source, order, change, is_held):
    first, second = [source(), source(ROW[change:][::-1])][::order]
    assert desk.trips(first) == set()
    assert ("differencing" in desk.trips(second)) == is_held


@pytest.mark.parametrize(("change", "is_held"), [(1, True), (9, True), (10, False), (300, False)])
def test_cells_corrected(desk, source, change, is_held):
    desk.trips(source())
    findings = desk.findings(source(b=PEOPLE["b"] + (change > ROW)))
    assert [finding.rule for finding in findings] == ["differencing"] * is_held
    assert all(f"values of b have changed (about {change})" in f.detail for f in findings)


def test_one_correction_is_seen_among_many_to_another_variable(desk, source):
    desk.trips(source())
    assert desk.trips(source(a=PEOPLE["a"] * 2, b=PEOPLE["b"] + (ROW == 7))) == {"differencing"}


def test_one_correction_is_seen_in_a_reordered_source_with_a_new_column(desk, source):
    desk.trips(source())
    assert desk.trips(source(ROW[::-1], b=PEOPLE["b"] + (ROW == 7), d=ROW % 5), "ba") == {"differencing"}


def test_one_correction_is_seen_in_its_group_though_many_joined_another(desk, source):
    desk.trips(source(ROW[:200]), group=ROW[:200] >= 100)
    assert "differencing" in desk.trips(source(b=PEOPLE["b"] + (ROW == 7)), group=ROW >= 100)


def test_a_correction_to_a_variable_outside_the_job_changes_nothing(desk, source):
    desk.trips(source(), "ab")
    assert desk.trips(source(c=PEOPLE["c"] + (ROW == 7)), "ab") == set()


def test_people_who_return_to_the_source_are_known_again(desk, source):
    desk.trips(source())
    assert desk.trips(source(ROW[:100])) == set()
    assert "differencing" in desk.trips(source(ROW[1:]))


def test_equal_rows_without_keys_are_counted(desk):
    likert = {name: np.random.default_rng(seed).integers(1, 4, 300) for seed, name in enumerate("ab")}
    desk.trips(dataset(likert))
    assert desk.trips(dataset(take(likert, ROW[::-1]))) == set()
    assert "differencing" in desk.trips(dataset(take(likert, np.r_[ROW, 5, 6])))


def test_declaring_a_key_does_not_wipe_the_slate(desk):
    desk.trips(DATA)
    assert "differencing" in desk.trips(dataset(take(PEOPLE, ROW[2:]), keys=list(ROW[2:])))


def test_people_are_known_again_in_a_dataset_of_another_name(desk, source):
    desk.trips(source())
    assert desk.trips(source(ROW[:100]), name="juniors") == set()
    assert "differencing" in desk.trips(source(ROW[1:][::-1]), name="pupils-2")
    assert "differencing" in desk.trips(source(), rows=ROW[:99])


@pytest.mark.parametrize("other", ["wider", "keyed", "mixed"])
def test_a_second_dataset_does_not_make_the_ledger_forget_the_first(desk, other):
    order = np.random.default_rng(1).permutation(300)
    mixed = {name: np.where(ROW < 100, values, PEOPLE[name]) for name, values in normal(300, seed=2).items()}
    columns = {"wider": PEOPLE | normal(300, "d", seed=1), "keyed": PEOPLE, "mixed": mixed}[other]
    desk.trips(DATA, rows=ROW[:50])
    desk.trips(dataset(take(columns, order), keys=list(order) if other == "keyed" else None), name="extract")
    assert "differencing" in desk.trips(dataset(take(PEOPLE, ROW[::-1])), rows=ROW[251:])


def test_people_who_join_two_datasets_are_the_same_in_both(desk, source):
    for name in ("pupils", "extract"):
        desk.trips(source(ROW[:100]), name=name)
    desk.trips(source(), rows=ROW[200:])
    assert "differencing" in desk.trips(source(ROW[::-1]), rows=ROW[:99], name="extract")
    assert desk.trips(source(ROW[:100]), rows=ROW[:50]) == set()


def test_clusters_are_known_again_in_a_dataset_of_another_name(desk):
    needs = {"two_level": True, "cluster": "school", "cluster_level": ("c",)}
    people = PEOPLE | {"c": PEOPLE["c"][ROW // 6]}
    assert desk.trips(dataset(people, {"school": list(ROW // 6)}), cluster=ROW // 6, needs=needs) == set()
    fewer = ROW[6:][::-1]
    data = dataset(take(people, fewer), {"school": list(fewer // 6)})
    findings = desk.findings(data, cluster=fewer // 6, needs=needs, name="pupils-2")
    assert any(finding.rule == "differencing" and "of 1 cluster" in finding.detail for finding in findings)


def test_a_correction_is_seen_in_a_renamed_dataset(desk, source):
    desk.trips(source())
    assert desk.trips(source(b=PEOPLE["b"] + (ROW == 7)), name="pupils-2") == {"differencing"}


@pytest.mark.parametrize("keys", [None, "id", "staff-number"])
def test_other_people_in_another_dataset_are_not_taken_for_them(desk, keys):
    desk.trips(dataset(PEOPLE, keys=keys and list(ROW)))
    others = dataset(normal(299, seed=1), keys=keys and list(ROW[1:] + 1000 * (keys == "id")))
    others = replace(others, keys=keys and replace(others.keys, namespace=keys))
    assert desk.trips(others, name="staff") == set()


def test_groups_are_compared_singly_and_together(desk):
    desk.trips(DATA)
    assert desk.trips(DATA, rows=ROW[3:], group=ROW % 2, keep=False) == {"differencing"}
    assert desk.trips(DATA, group=ROW % 2) == set()
    assert desk.trips(DATA, group=(ROW % 2) | (ROW < 4)) == {"differencing"}


def test_groupings_that_cross_in_one_row_isolate_nobody(desk):
    desk.trips(DATA, group=ROW < 100)
    assert desk.trips(DATA, group=(ROW >= 99) & (ROW < 200)) == set()


def test_subsets_can_isolate_a_person_outside_the_release(desk):
    assert desk.trips(DATA) == desk.trips(DATA, rows=ROW[:150]) == set()
    assert desk.trips(DATA, rows=ROW[151:]) == {"differencing"}


def test_an_isolation_that_was_approved_holds_only_jobs_that_expose_another_column(desk):
    for rows in (ROW, ROW[:150], ROW[151:]):
        desk.trips(DATA, "ab", rows=rows)
    assert desk.trips(DATA, "a", rows=ROW[:70]) == set()
    assert desk.trips(DATA, "ac", rows=ROW[151:]) == desk.trips(DATA, "c") == set()
    assert desk.trips(DATA, "c", rows=ROW[:150]) == {"differencing"}


def test_a_column_that_nearly_marks_an_earlier_subset(desk):
    data = dataset(PEOPLE | {"d": ROW <= 100})
    desk.trips(data, "a", rows=ROW[:100])
    assert desk.trips(data, "ad") == {"differencing"}


def test_a_repeat_trips_nothing_new_and_adds_nothing(desk):
    desk.trips(DATA)
    assert "differencing" in desk.trips(DATA, rows=ROW[1:])
    before = size(desk)
    assert desk.trips(DATA) == desk.trips(DATA, rows=ROW[1:]) == desk.trips(DATA, "ca", rows=ROW[1:]) == set()
    assert size(desk)[1] == before[1]


def test_releases_with_no_column_in_common_are_not_compared(desk):
    desk.trips(DATA, "a")
    assert desk.trips(DATA, "bc", rows=ROW[1:]) == set()


def test_a_wide_matrix_cannot_be_put_together_from_narrow_ones(desk):
    names = [f"q{number}" for number in range(10)]
    data, found = dataset(normal(300, names)), set()
    for name in names[1:]:
        found |= desk.trips(data, ["q0", name]) | desk.trips(data, ["q0", name], rows=ROW[12:])
    assert found == {"differencing"}


def test_tiny_strata_that_were_approved_hide_nobody(desk):
    """The sums of two groups of four are known, so they can be taken out of a difference of ten."""
    desk.trips(DATA, group=np.minimum(ROW // 4, 2))
    assert desk.trips(DATA, rows=ROW[10:], keep=False) == {"differencing"}
    assert desk.trips(DATA, rows=ROW[18:]) == set()


def test_a_hat_value_cannot_creep_up_after_it_was_accepted(desk):
    desk.trips(DATA)
    assert desk.trips(DATA, rows=ROW[9:]) == {"differencing"}
    assert desk.trips(DATA, rows=ROW[:200]) == set()
    assert desk.trips(DATA, rows=ROW[np.r_[3, 9:300]]) == {"differencing"}


def test_the_ledgers_limit_is_a_finding(desk, monkeypatch):
    monkeypatch.setattr("fedsem_node.disclosure.differencing.MOST_SETS", 2)
    assert [desk.trips(DATA, rows=ROW[start:]) for start in (0, 50, 100)] == [set(), set(), {"differencing"}]


def test_an_old_release_is_not_flushed_out_by_later_ones(desk):
    rng = np.random.default_rng(0)
    data = dataset(normal(2000))
    desk.trips(data, rows=np.arange(500))
    for _ in range(15):
        assert desk.trips(data, group=rng.integers(10, size=2000)) == set()
    assert "differencing" in desk.trips(data, rows=np.arange(502))


def test_the_ledger_outlives_the_process(desk):
    desk.trips(DATA)
    assert "differencing" in Desk(desk.path).trips(DATA, rows=ROW[1:])


def test_jobs_screened_at_once_see_each_other(desk):
    start = threading.Barrier(6)

    def run(left_out):
        asked = job(DATA)
        review, exposed = desk.review(asked, DATA), exposure(DATA, asked.needs, np.delete(ROW, left_out))
        review.agree(lambda: exposed, ignore)
        review.screen(exposed)
        review.clear([], ignore)
        start.wait()
        review.confirm([], ignore)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run, range(6)))
    assert {finding.rule for finding in desk.shown} == {"differencing"}
    assert len(desk.shown) >= 5


def test_a_job_that_was_never_confirmed_leaves_no_mark(desk):
    desk.trips(DATA, keep=False)
    assert (desk.trips(DATA, rows=ROW[1:], keep=False), desk.policy.mark()[1]) == (set(), 0)


def test_the_ledger_alone_confirms_no_key_and_an_erased_person_is_not_in_it(desk):
    everyone, others = (dataset(take(PEOPLE, rows), keys=list(rows)) for rows in (ROW, ROW[1:]))
    desk.trips(everyone, rows=ROW[::2])
    secret = Vault.read(desk.path.with_suffix(".key")).secret
    mark, members = of_keys(everyone.keys.digests[:1], secret).tobytes(), UnitSet.of(ROW[::2]).packed

    def stored():
        return b"".join(file.read_bytes() for file in desk.path.parent.glob("ledger.db*"))

    assert mark in stored()
    assert secret not in stored()
    assert members not in stored()
    assert desk.policy.erase_absent("pupils", others) == 1
    assert mark not in stored()
    assert desk.trips(others, rows=ROW[1:299:2]) == {"differencing"}


def test_keys_are_known_by_their_former_spelling(desk):
    before = dataset(PEOPLE, keys=[f"AB{row}" for row in ROW])
    after = dataset(take(PEOPLE, ROW[1:]), keys=[f"ab{row}" for row in ROW[1:]])
    desk.trips(before)
    assert desk.trips(replace(after, keys=replace(after.keys, written=before.keys.digests[1:]))) == {"differencing"}


@pytest.mark.parametrize("lost", ["ledger.db", "ledger.key", "another secret"])
def test_a_ledger_and_its_secret_open_only_together(tmp_path, lost):
    Policy(tmp_path / "ledger.db").close()
    Vault(bytes(32)).write(tmp_path / "ledger.key") if " " in lost else (tmp_path / lost).unlink()
    with pytest.raises(ConfigError, match="Restore"):
        Policy(tmp_path / "ledger.db")


def test_the_files_are_private_and_hold_no_key_or_value(desk):
    marker = 123456.789
    data = dataset(normal(8) | {"c": np.full(8, marker)}, {"ward": ["MARKER"] * 8}, [f"MARKER{n}" for n in range(8)])
    desk.rules = Rules()
    desk.trips(data)
    desk.trips(dataset(normal(8) | {"c": np.full(8, marker)}, {"ward": ["MARKER"] * 8}))
    secrets = [b"MARKER", b"123456", np.float64(marker).tobytes(), *(w.tobytes() for w in data.keys.digests.flat)]
    for path in desk.path.parent.iterdir():
        assert path.stat().st_mode & 0o777 == 0o600
        assert not any(secret in path.read_bytes() for secret in secrets)


def test_a_newer_format_is_refused_by_name(desk):
    with closing(sqlite3.connect(desk.path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(ConfigError, match="has format 99, but this fedsem reads format "):
        Policy(desk.path)


def test_a_damaged_ledger_is_refused_not_replaced(tmp_path):
    (path := tmp_path / "ledger.db").write_bytes(b"not a database" * 100)
    with pytest.raises(ConfigError, match="restore it from a backup"):
        Policy(path)


@pytest.mark.parametrize("order, stored", [(1, "d91d29ccf3d79f7a"), (-1, "56d09b872ad55d4a")])
def test_sketches_of_short_and_long_sets_are_those_that_ledgers_have_stored(order, stored):
    row = np.arange(9000)
    table = DataTable(("a", "b"), np.c_[row / 7, np.where(row % 5, row % 3, np.nan)])
    found = sketches(table, table.names, [row[:3], row[::2], row[5:3000], row[::3]], row[::order], bytes(32))
    assert hashlib.sha256(b"".join(each.tobytes() for each in found)).hexdigest()[:16] == stored
