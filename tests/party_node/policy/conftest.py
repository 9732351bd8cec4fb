from contextlib import closing

import pytest

from tests.party_node.policy.desk import Desk


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path / "ledger.db")
    with closing(desk.policy):
        yield desk
