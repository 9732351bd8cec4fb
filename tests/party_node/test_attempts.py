"""One attempt against a scripted coordinator: what is logged, and when."""

import threading

import pytest

from fedsem_base.errors import FederationError
from fedsem_node.audit.attempt_log import AttemptLog
from fedsem_node.audit.log import Log
from fedsem_node.service import attempts
from fedsem_node.service.link import HttpLink
from fedsem_protocol.audit.chain import Event, Head, extend
from fedsem_protocol.crypto.identity import COORDINATOR, Identity
from fedsem_protocol.wire.envelope import sign_envelope
from fedsem_protocol.wire.link import UPLOAD, UPLOAD_BYTES, SessionEnded
from fedsem_protocol.wire.transport import Attempt, Delivery

HUB, NODE = Identity(COORDINATOR), Identity("clinic")
OPENING = sign_envelope(HUB, "job", 1, 1, NODE.name, "open", 0, b"")
ENDED = Delivery(ended=Head.of(extend(HUB, None, [Event("anything")])[0]))


class Script:
    def __init__(self, log, *deliveries):
        self.log, self.deliveries, self.requests = log, list(deliveries), []

    def call_with_retry(self, route, request, answer, stop):
        on_disk = {entry.signature for entry in self.log.entries()}
        assert all(envelope.signature.hex() in on_disk for envelope in request.envelopes)
        self.requests.append(([envelope.header.kind for envelope in request.envelopes], request.received, request.wait))
        return self.deliveries.pop(0) if self.deliveries else ENDED


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path / "log.db", NODE)
    yield log
    log.close()


def outgoing(kind, sequence=0):
    return sign_envelope(NODE, "job", 1, 1, COORDINATOR, kind, sequence, b"body")


def open_link(log, *deliveries, cancelled=None):
    script, journal = Script(log, *deliveries), AttemptLog(log, NODE.name, HUB.public, Attempt("job", 1))
    link = HttpLink(script, OPENING, journal, cancelled or threading.Event())
    assert link.receive(COORDINATOR) is OPENING
    return link, script, journal


def test_one_request_sends_and_waits_after_the_log_has_its_envelopes(log):
    answer = sign_envelope(HUB, "job", 1, 2, NODE.name, "hellos", 1, b"")
    link, script, _ = open_link(log, Delivery(), Delivery((answer,)))
    link.send(outgoing("hello"))
    link.send(outgoing("clear", 1))
    assert link.receive(COORDINATOR) is answer
    with pytest.raises(SessionEnded):
        link.receive(COORDINATOR)
    assert script.requests == [(["hello", "clear"], 1, True), ([], 1, True), ([], 2, True)]


def test_uploads_wait_while_the_coordinator_is_behind(log):
    link, script, _ = open_link(log, Delivery(behind=True), Delivery(behind=True), Delivery(), Delivery())
    link.send(outgoing(UPLOAD))
    link.send(outgoing(UPLOAD, 1))
    link.flush()
    assert [kinds for kinds, _, _ in script.requests] == [[UPLOAD], [], [], [UPLOAD]]


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_large_upload_travels_while_the_node_works_on(log, is_refused):
    link, script, _ = open_link(log, Delivery(), Delivery())
    answering, call = threading.Event(), script.call_with_retry

    def slow_call(*arguments):
        assert answering.wait(20)
        if is_refused:
            raise FederationError("bad-signature", "Refused.")
        return call(*arguments)

    script.call_with_retry = slow_call
    link.send(sign_envelope(NODE, "job", 1, 1, COORDINATOR, UPLOAD, 0, bytes(UPLOAD_BYTES)))
    assert not script.requests
    answering.set()
    if is_refused:
        with pytest.raises(FederationError, match="Refused"):
            link.send(outgoing("share", 1))
        return
    link.send(outgoing("share", 1))
    link.flush()
    assert [kinds for kinds, _, _ in script.requests] == [[UPLOAD], ["share"]]


def test_nothing_leaves_a_cancelled_attempt(log):
    cancelled = threading.Event()
    link, script, journal = open_link(log, cancelled=cancelled)
    link.send(outgoing("share"))
    cancelled.set()
    with pytest.raises(SessionEnded):
        link.flush()
    journal.commit()
    assert script.requests == [([], 1, False)]
    assert [entry.kind for entry in log.entries()] == ["key", "key", "open", "head"]


def test_forgeries_are_noted_but_not_logged_as_genuine(log):
    impostor = Identity(COORDINATOR)
    forged = sign_envelope(impostor, "job", 1, 2, NODE.name, "hellos", 1, b"")
    head = Head.of(extend(impostor, None, [Event("anything")])[0])
    link, _, journal = open_link(log, Delivery((forged,)), Delivery(ended=head))
    link.receive(COORDINATOR)
    with pytest.raises(SessionEnded):
        link.receive(COORDINATOR)
    journal.commit()
    assert [entry.kind for entry in log.entries()][2:] == ["open", "unverified", "unverified"]


def run_attempt(log):
    runner = attempts.Attempts(NODE, HUB.public, Script(log), log, datasets=None, policy=None)
    runner.start(OPENING)
    runner.wind_up(30)


def test_an_attempt_never_runs_twice_even_after_a_restart(log, tmp_path, monkeypatch):
    runs = []
    monkeypatch.setattr(attempts, "take_part", lambda *arguments: runs.append(arguments))
    run_attempt(log)
    reopened = Log(tmp_path / "log.db", NODE)
    run_attempt(reopened)
    reopened.close()
    assert len(runs) == 1
    assert list(log.entries())[-1].detail["code"] == "replay"


@pytest.mark.parametrize("kind", [ValueError, BaseException])
def test_an_unexpected_exception_is_logged_by_type_and_place_only(log, monkeypatch, caplog, capsys, kind):
    def fail(*_):
        raise kind("could not convert '12kg'")

    monkeypatch.setattr(attempts, "take_part", fail)
    run_attempt(log)
    assert f"Unexpected {kind.__name__} at party_node/test_attempts.py:" in caplog.text
    assert "12kg" not in caplog.text + capsys.readouterr().err + b"".join(log.export()).decode()
