"""When a custodian is told of requests and faults, by a real mail server and a clock that the test moves."""

import time
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from fedsem_base.errors import FederationError
from fedsem_node.audit.log import Log
from fedsem_node.service.dataset_cache import DatasetCache
from fedsem_node.upkeep import notices
from fedsem_node.upkeep.health import Troubles
from fedsem_protocol.audit.chain import Event
from fedsem_protocol.crypto.identity import Identity
from tests.party_node.mail import mail_server
from tests.party_node.sites import Site

HOUR = 3600


class Node:
    def __init__(self, site, log, mailbox):
        self.site, self.log, self.mailbox = site, log, mailbox
        self.began, self.hours, self.holds = time.time(), 0, []
        self.restart()

    def restart(self):
        self.troubles = Troubles(self.site.home)
        self.notices = notices.Notices(self.site.home, "clinic", DatasetCache(self.site.home), self.troubles)

    def hold(self, number, hours):
        self.holds.append(SimpleNamespace(id=number, expires=datetime.fromtimestamp(self.began + hours * HOUR, UTC)))

    def mail_at(self, hours):
        self.hours, known = hours, len(self.mailbox.messages)
        self.notices.send_due(self.log, SimpleNamespace(waiting=lambda: self.holds))
        return "".join(self.mailbox.messages[known:])


@pytest.fixture
def node(tmp_path, monkeypatch):
    site = Site(tmp_path, "clinic")
    site.do("init")
    with mail_server() as mailbox, closing(Log(site.home.log, Identity("clinic"))) as log:
        with site.editing() as document:
            document["notices"]["urls"] = [mailbox.url]
        node = Node(site, log, mailbox)
        monkeypatch.setattr(notices, "time", SimpleNamespace(time=lambda: node.began + node.hours * HOUR))
        yield node


def test_a_request_is_announced_then_daily_then_shortly_before_it_expires(node):
    node.hold(1, hours=59.5)
    assert "a request waits for you\nHold 1 waits" in node.mail_at(0)
    node.restart()
    assert [hour for hour in range(1, 60) if "still waits" in node.mail_at(hour)] == [24, 48, 54]


def test_a_burst_of_requests_makes_one_further_notice(node):
    for number in range(1, 31):
        node.hold(number, hours=72)
        node.mail_at(number / HOUR)
    assert node.mail_at(0.1).count("waits for your decision") == 29
    assert len(node.mailbox.messages) == 2


def test_a_notice_that_was_not_taken_is_sent_again(node):
    node.hold(1, hours=72)
    node.mailbox.is_full = True
    assert not node.mail_at(0)
    assert "notice-failed" in node.site.attempt("notify")[1]
    node.mailbox.is_full = False
    assert "Hold 1" in node.mail_at(0.1)


def test_faults_are_told_without_their_particulars(node):
    node.troubles.report("connection", FederationError("unreachable", "A private detail."), "")
    assert not node.mail_at(0.1)
    node.log.append([Event("refused", "clinic", detail={"code": "bad-column", "subject": "diagnosis"})])
    node.site.write_config("[broken")
    mail = node.mail_at(0.5)
    assert "cannot connect" in mail
    assert "fedsem node check" in mail
    assert not any(word in mail for word in ("private", "diagnosis", "bad-column"))
    node.troubles.clear("connection")
    assert not node.mail_at(30)
    node.notices.send_stopped()
    assert "has stopped" in node.mailbox.messages[-1]


def test_a_url_can_be_tried_and_a_bad_one_is_named_by_its_place(node):
    node.site.do("notify")
    assert "a trial notice" in node.mailbox.messages[0]
    with node.site.editing() as document:
        document["notices"]["urls"].append("pigeon://me:hunter2@127.0.0.1")
    status, output = node.site.attempt("check")
    assert status == 1
    assert "URL number 2" in output
    assert "hunter2" not in output
