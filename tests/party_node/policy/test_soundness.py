"""Whatever family of row sets the rule `differencing` passes, no combination of them covers too few people."""

from itertools import combinations

import numpy as np
import pytest

from fedsem_node.disclosure import Rules
from fedsem_node.disclosure.family import Family, Regression
from fedsem_node.disclosure.unit_sets import UnitSet
from tests.party_node.policy.desk import Desk, dataset, normal

FEWEST = 5
RULES = Rules(min_rows=FEWEST, max_leverage=0.999, min_differing=1, waive={"new-roster"})


def can_cover_few(sets, fewest=FEWEST):
    """Some combination lies within a few people just if the rank falls without them."""
    atoms, sizes = np.unique(np.array(sets, float).T, axis=0, return_counts=True)
    rank = np.linalg.matrix_rank(atoms)
    few = (list(some) for count in range(1, fewest) for some in combinations(np.flatnonzero(sizes < fewest), count))
    return any(np.linalg.matrix_rank(np.delete(atoms, some, 0)) < rank for some in few if sizes[some].sum() < fewest)


def next_set(rng, earlier, people):
    """Most are made of earlier ones, give or take a few people."""
    if len(earlier) < 2 or rng.random() < 0.3:
        return rng.random(people) < rng.uniform(0.3, 0.9)
    first, second = (earlier[at] for at in rng.integers(len(earlier), size=2))
    made = [first, ~first, first & second, first | second, first & ~second][rng.integers(5)]
    return made ^ np.isin(np.arange(people), rng.choice(people, rng.integers(9), replace=False))


def test_no_family_that_passes_isolates_anyone(tmp_path):
    rng, passed, rightly_held = np.random.default_rng(0), 0, 0
    for trial in range(16):
        people, desk, released = int(rng.integers(40, 120)), Desk(tmp_path / f"{trial}.db", RULES), []
        data = dataset({"a": rng.normal(size=people)})
        for _ in range(9):
            rows = next_set(rng, released, people)
            if len(released) == 5 or not rows.any():
                continue
            if desk.trips(data, rows=np.flatnonzero(rows), keep=False):
                rightly_held += can_cover_few([*released, rows])
            else:
                desk.trips(data, rows=np.flatnonzero(rows))
                released.append(rows)
                passed += 1
                assert not can_cover_few(released)
        desk.policy.close()
    assert passed > 35
    assert rightly_held > 6


def test_no_family_that_passes_covers_too_few_for_the_columns_that_it_shares(tmp_path):
    """Sets come again with other columns, and some have high hat values."""
    rng, names, passed, rightly_held = np.random.default_rng(1), list("abcdef"), 0, 0

    def is_unsound(releases):
        lists = {frozenset.intersection(*some) for k in (2, 3, 4) for some in combinations([c for _, c in releases], k)}
        return any(
            can_cover_few([rows for rows, has in releases if shared <= has], max(FEWEST, 2 * len(shared)))
            for shared in filter(None, lists)
        )

    for trial in range(12):
        desk, data, released = Desk(tmp_path / f"{trial}.db", RULES), dataset(normal(90, names, trial)), []
        for _ in range(8):
            rows = released[rng.integers(len(released))][0] if released else np.arange(90) < 80
            rows = rows ^ np.isin(np.arange(90), rng.choice(90, rng.choice([0, 5, 6, 7, 9, 12]), replace=False))
            release = rows, frozenset(rng.choice(names, rng.integers(3, 7), replace=False).tolist())
            if len(released) == 4:
                break
            if desk.trips(data, sorted(release[1]), rows=np.flatnonzero(rows), keep=False):
                rightly_held += is_unsound([*released, release])
            else:
                desk.trips(data, sorted(release[1]), rows=np.flatnonzero(rows))
                released.append(release)
                passed += 1
                assert not is_unsound(released)
        desk.policy.close()
    assert passed > 35
    assert rightly_held > 6


def narrow_span(flags, fewest):
    """Stack the combinations that lie within any few people, as rows of values on all of them."""
    atoms, atom, sizes = np.unique(flags.T * 1.0, axis=0, return_inverse=True, return_counts=True)
    few = (list(some) for count in range(1, fewest) for some in combinations(range(len(sizes)), count))
    found = [np.zeros((1, len(atom)))]
    for outside in (np.delete(atoms, some, 0) for some in few if sizes[some].sum() < fewest):
        roots, axes = np.linalg.eigh(outside.T @ outside)
        found.append((atoms @ axes[:, roots < 1e-9]).T[:, atom])
    return np.concatenate(found)


def test_the_search_finds_every_narrow_combination_that_brute_force_does():
    """Some sets are known already, and the family has further sets, one of them dissolved, that are not compared."""
    rng, counts = np.random.default_rng(0), []
    for _ in range(150):
        atoms, fewest = rng.random((rng.integers(2, 7), 9)) < 0.6, int(rng.integers(3, 12))
        flags = np.unique(atoms[atoms.any(axis=1)], axis=0).repeat(rng.choice([1, 2, 3, 4, 5, 12], 9), axis=1)
        people, known = flags.shape[1], int(rng.integers(len(flags)))
        sets = [UnitSet.of(np.flatnonzero(rows)) for rows in flags] + [UnitSet.of(np.arange(14), is_dissolved=True)]
        flags = np.pad(flags, [(0, 0), (0, max(14 - people, 0))])
        family = Family((), np.zeros((0, 0), int), np.zeros(flags.shape[1], int)).extended([[each] for each in sets])
        regression = Regression(family, range(len(sets)), fewest + int(rng.integers(3)))
        found = list(regression.narrow(regression.span(range(len(flags))), range(known), fewest))
        made = np.array([*flags[:known], *(each.coefficients @ flags for each in found)]).reshape(-1, flags.shape[1])
        before, after, least = (
            np.linalg.matrix_rank(np.r_[np.zeros((1, flags.shape[1])), each], 1e-6)
            for each in (flags[:known], made, np.r_[made, narrow_span(flags, fewest)])
        )
        assert before + len(found) == after == least
        for each in found:
            assert np.sort((each.coefficients @ flags) ** 2)[: -fewest + 1].sum() < 0.02
        counts.append(len(found))
    assert min(counts.count(0), counts.count(1), counts.count(2)) > 10


def test_a_finding_counts_the_people_of_every_narrow_combination(desk):
    """Each of five groups loses seven people, and only the last group's are shared with a peer."""
    data, row = dataset(normal(500)), np.arange(500)
    assert not desk.trips(data, group=row // 100)
    (finding,) = desk.findings(data, group=row // 100, rows=row[row % 100 >= 7], shared=row >= 400)
    assert (finding.count, finding.shared) == (35, True)


def test_a_sum_of_earlier_sets_that_brings_their_difference_more_columns(desk):
    """The halves add up to all but 12 people. That is harmless until their sum has the first job's 8 columns."""
    data = dataset(normal(200, "abcdefghijklmnop"))
    assert not desk.trips(data, "abcdefgh")
    assert not desk.trips(data, "ijklmnop", rows=range(94))
    assert not desk.trips(data, "ijklmnop", rows=range(94, 188))
    assert desk.trips(data, rows=range(188)) == {"differencing"}


@pytest.mark.parametrize("bound", ["narrow_combinations._MOST_BRANCHES", "family._MOST_SEARCHED"])
def test_a_search_that_reaches_its_bound_makes_a_finding(desk, monkeypatch, bound):
    """Hat values that passed on an earlier search were never shown to anyone, so they are not taken as accepted."""
    data, row = dataset(normal(400, "abcdefgh")), np.arange(400)
    for left_out in ([], range(18), range(9, 27)):
        assert not desk.trips(data, rows=np.setdiff1d(row, left_out))
    assert not desk.trips(data, rows=row[row % 100 >= 50], keep=False)
    monkeypatch.setattr(f"fedsem_node.disclosure.{bound}", 0)
    assert desk.trips(data, rows=row[row % 100 >= 50]) == {"differencing"}


def test_rows_that_come_again_with_more_columns_are_compared_again(tmp_path):
    """The 12 people may be subtracted in two columns, but not in eight."""
    desk, data = Desk(tmp_path / "ledger.db"), dataset(normal(200, "abcdefghijklmn"))
    assert not desk.trips(data, "abcdefgh")
    assert not desk.trips(data, "abijklmn", rows=range(188))
    assert desk.trips(data, "abcdefgh", rows=range(188)) == {"differencing"}


@pytest.mark.parametrize("seed", range(20))
def test_the_shortcuts_miss_no_high_hat_value(seed, monkeypatch):
    monkeypatch.setattr("fedsem_node.disclosure.family._SAMPLE", 50)
    rng = np.random.default_rng(seed)
    people, flags = int(rng.choice([60, 400, 5000])), []
    while len(flags) < 9:
        flags += (
            [rows] if (rows := next_set(rng, flags, people) if seed % 4 else rng.random(people) < 0.5).any() else []
        )
    alone = rng.choice(people, 6, replace=False) if seed % 3 == 0 else np.zeros(0, int)
    sets = [UnitSet.of(np.flatnonzero(rows)) for rows in flags] + [UnitSet.of(alone, True) for _ in alone[:1]]
    family = Family((), np.zeros((0, 0), int), np.zeros(people, int)).extended([[each] for each in sets])
    among = np.flatnonzero(rng.random(people) < 0.7) if seed % 2 else None
    units = np.arange(people) if among is None else among
    design = np.c_[np.array(flags, float).T, np.arange(people)[:, None] == alone][units]
    expected = (design * np.linalg.pinv(design, 1e-10).T).sum(axis=1)
    numbers, found = range(len(family.sets)), np.zeros(len(family.atom_sizes))
    regression = Regression(family, numbers, 10, among)
    found[regression.suspects] = regression.span(numbers).hats
    assert found[family.atoms[units]] == pytest.approx(np.where(expected > 0.1 + 1e-8, expected, 0))
