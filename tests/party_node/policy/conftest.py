from contextlib import closing, suppress

import numpy as np
import pytest

from fedsem_base.errors import RefusedError
from tests.party_node.policy.consortium import Consortium
from tests.party_node.policy.desk import Desk


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path / "ledger.db")
    with closing(desk.policy):
        yield desk


@pytest.fixture
def demonstrate(tmp_path):
    """Show that a recovery works if its finding is approved as it is, and fails if it is rejected or protected."""

    def run(attack, tables, secret, rules, within=1e-5):
        """`rules` are those that the custodian of the node "ours" is shown."""
        assert attack(Consortium(tmp_path / "approved", tables, "approve")) == pytest.approx(secret, rel=within)
        guarded = Consortium(tmp_path / "rejected", tables)
        with guarded.refusing():
            attack(guarded)
        assert guarded.found["ours"] == rules
        protected = Consortium(tmp_path / "protected", tables, "protect")
        with suppress(RefusedError), np.errstate(all="ignore"):
            assert attack(protected) != pytest.approx(secret, rel=min(100 * within, 0.1))

    return run
