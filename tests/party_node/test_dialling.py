"""How long a node pauses between tries, under a coordinator that follows a script."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from fedsem_base.errors import FederationError, RefusedError
from fedsem_base.http_client import UNREACHABLE
from fedsem_node.service import greeter
from fedsem_node.service import run as service
from fedsem_protocol.wire.transport import Work

LOST, WELCOME, NO_WORK = FederationError(UNREACHABLE, "No answer."), Mock(successions=()), Work((), ())
OUTAGE = [LOST] * 10


@pytest.fixture
def pauses_after(monkeypatch):
    def run(answers):
        slept, attempts = [], Mock()
        attempts.log.failure, attempts.coordinator.asked_pause = None, 0
        attempts.datasets.current.return_value = Mock(), "digest"
        attempts.coordinator.call.side_effect = [*answers, RefusedError("bad-token", "The end.")]
        monkeypatch.setattr(service, "time", SimpleNamespace(sleep=slept.append))
        monkeypatch.setattr(greeter, "head_event", Mock())
        with pytest.raises(RefusedError):
            service._Dialler(Mock(), attempts, Mock(), Mock()).run()
        return slept

    return run


@pytest.mark.parametrize("recovery", [[WELCOME], [WELCOME, NO_WORK]])
def test_pauses_are_short_again_after_an_outage(pauses_after, recovery):
    *_, in_outage, afterwards = pauses_after([*OUTAGE, *recovery, LOST])
    assert 5 <= in_outage <= 10
    assert afterwards <= 0.05


def test_pauses_grow_while_only_polls_fail(pauses_after):
    assert pauses_after([WELCOME, LOST] * 10)[-1] >= 5
