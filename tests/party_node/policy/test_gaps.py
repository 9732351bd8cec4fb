"""A node that has accepted a gap supposes that any of its rows may have left before."""

import shutil

import numpy as np
import pytest

from fedsem_node.disclosure import ledger
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import normal, take

ROWS = normal(2200, "ab") | {"id": np.array([f"P{row}" for row in range(2200)])}
OLD = 2000


def forgetful(folder, answer, is_told=True):
    """Its ledger is new, and it has one person more than it once released."""
    consortium = Consortium(folder, {"clinic": take(ROWS, slice(OLD + 1))}, answer)
    if is_told:
        consortium.sites["clinic"].policy.note_forgotten_releases()
    return consortium


def release(consortium, rows):
    consortium.sites["clinic"].write(take(ROWS, rows))
    return consortium.products("ab")[0]


def test_a_release_after_a_gap_is_held_and_protection_hides_the_newcomer(tmp_path):
    before = Consortium(tmp_path / "before", {"clinic": take(ROWS, slice(OLD))}).products("ab")
    difference = forgetful(tmp_path / "unguarded", "reject", is_told=False).products("ab") - before
    assert difference[0] == pytest.approx([1, ROWS["a"][OLD], ROWS["b"][OLD]])

    strict = forgetful(tmp_path / "strict", "reject")
    with strict.refusing():
        strict.products("ab")

    careful = forgetful(tmp_path / "careful", "protect")
    after = careful.products("ab")
    assert OLD - 80 < after[0, 0] < OLD - 5
    assert careful.products("ab") == pytest.approx(after)


def test_the_doubt_spares_a_repeat_and_ends_with_enough_new_people(tmp_path):
    consortium = forgetful(tmp_path, "approve")
    for rows, found in [(OLD + 1, {"clinic": {"differencing"}}), (OLD + 1, {}), (OLD + 70, {}), (OLD + 140, {})]:
        assert release(consortium, slice(rows))[0] == pytest.approx(rows)
        assert consortium.found == found


def test_two_releases_with_the_same_newcomers_are_held(tmp_path):
    """Their difference, taken from a forgotten release of the first 13 people, is the thirteenth."""
    for is_told in (False, True):
        consortium = forgetful(tmp_path / str(is_told), "approve", is_told)
        release(consortium, slice(OLD))
        difference = release(consortium, slice(OLD + 70)) - release(consortium, slice(12, OLD + 70))
        assert ROWS["a"][:13].sum() - difference[1] == pytest.approx(ROWS["a"][12])
        assert bool(consortium.found) == is_told


def test_the_samples_of_two_releases_do_not_cancel(tmp_path):
    consortium = forgetful(tmp_path, "protect")
    difference = release(consortium, slice(OLD)) - release(consortium, slice(12, OLD))
    assert len(kept(consortium, 0) ^ kept(consortium, 1)) > 12 + 5
    assert difference[1] != pytest.approx(ROWS["a"][:12].sum())


def test_a_second_restore_of_the_same_backup_draws_another_sample(tmp_path):
    Consortium(tmp_path / "first", {"clinic": ROWS}).sites["clinic"].policy.close()
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    first, second = (forgetful(tmp_path / name, "protect") for name in ("first", "second"))
    for consortium, rows in ((first, OLD), (second, OLD + 1)):
        release(consortium, slice(rows))
    assert len(kept(first, 0) ^ kept(second, 0)) > 10


def test_each_cell_of_crossed_groupings_loses_a_sample(tmp_path):
    """The two groupings differ in only 200 people."""
    consortium = forgetful(tmp_path, "protect")
    groupings = {"sex": np.arange(2200) < 1000, "ward": np.arange(2200) < 1200}
    consortium.sites["clinic"].write(ROWS | {name: np.where(flags, "p", "q") for name, flags in groupings.items()})
    consortium.study("a ~ b", group="sex", other_groups=["ward"])
    assert len(set(range(1000, 1200)) - kept(consortium, 0)) > 10


@pytest.mark.parametrize("kind", ["fiml", "linked", "two-level"])
def test_other_kinds_of_release_can_be_protected_and_repeated(tmp_path, kind):
    blanks, wards = np.where(np.arange(2200) % 5, ROWS["b"], np.nan), (np.arange(2200) // 10).astype(str)
    linked = {"clinic": {"id": ROWS["id"], "a": ROWS["a"]}, "school": {"id": ROWS["id"], "b": ROWS["b"]}}
    tables, model, options = {
        "fiml": ({"clinic": ROWS | {"b": blanks}}, "a ~~ b", {"missing": "fiml"}),
        "linked": (linked, "a ~~ b", {}),
        "two-level": ({"clinic": ROWS | {"ward": wards}}, "level: 1\n a ~~ b\nlevel: 2\n a ~~ b", {"cluster": "ward"}),
    }[kind]
    consortium = Consortium(tmp_path, tables, "protect")
    consortium.sites["clinic"].policy.note_forgotten_releases()
    first, again = (consortium.fit(model, **options)["fit"]["ntotal"] for _ in range(2))
    assert 1100 < first < 2195
    # Where trimming clusters made the first dear, protection may find cheaper rows.
    assert again >= first if kind == "two-level" else again == first


def kept(consortium, place):
    store = consortium.sites["clinic"].policy._store
    with store.reading() as db:
        history = ledger.read(db, store.vault, db.execute("SELECT cohort FROM registers").fetchone()[0])
    return set(history.family.sets[[*history.releases.values()][place].whole].units.tolist())
