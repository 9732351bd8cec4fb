"""A node that has accepted a gap supposes that any of its rows may have left before."""

import numpy as np
import pytest

from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import normal, take

ROWS = normal(500, "ab") | {"id": np.array([f"P{row}" for row in range(500)])}


def forgetful(folder, answer, is_told=True):
    """Its ledger is new, and it has one person more than it once released."""
    consortium = Consortium(folder, {"clinic": take(ROWS, slice(351))}, answer)
    if is_told:
        consortium.sites["clinic"].policy.note_forgotten_releases()
    return consortium


def test_a_release_after_a_gap_is_held_and_protection_hides_the_newcomer(tmp_path):
    before = Consortium(tmp_path / "before", {"clinic": take(ROWS, slice(350))}).products("ab")
    difference = forgetful(tmp_path / "unguarded", "reject", is_told=False).products("ab") - before
    assert difference[0] == pytest.approx([1, ROWS["a"][350], ROWS["b"][350]])

    strict = forgetful(tmp_path / "strict", "reject")
    with strict.refusing():
        strict.products("ab")

    careful = forgetful(tmp_path / "careful", "protect")
    after = careful.products("ab")
    assert 280 < after[0, 0] < 348
    assert careful.products("ab") == pytest.approx(after)


def test_the_doubt_spares_a_repeat_and_ends_with_enough_new_people(tmp_path):
    consortium = forgetful(tmp_path, "approve")
    for rows, found in [(351, {"clinic": {"differencing"}}), (351, {}), (420, {})]:
        consortium.sites["clinic"].write(take(ROWS, slice(rows)))
        assert consortium.products("ab")[0, 0] == pytest.approx(rows)
        assert consortium.found == found
