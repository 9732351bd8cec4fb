"""The running node: it dials the coordinator, publishes its catalog and waits for work. It opens no port."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from threadpoolctl import threadpool_limits

from fedsem_base.errors import FedsemError
from fedsem_base.http_client import pauses
from fedsem_node.audit.log import Log
from fedsem_node.coordinator_client import CoordinatorClient
from fedsem_node.disclosure import HoldListener, Policy
from fedsem_node.faults import sanitized
from fedsem_node.home import NodeHome
from fedsem_node.service.attempts import Attempts
from fedsem_node.service.dataset_cache import DatasetCache
from fedsem_node.service.greeter import Greeter
from fedsem_node.setup.credentials import load_credentials
from fedsem_node.upkeep.health import Troubles
from fedsem_node.upkeep.notices import Notices
from fedsem_protocol.audit.chain import Event
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.wire.transport import POLL, STUDIES, Attempt, Poll, StudyNews, Work

_WATCH_SECONDS = 1.0
_SYNC_SECONDS = 5.0
_WIND_UP_SECONDS = 1.0
_HOPELESS = ("bad-token", "protocol-version", "wrong-key", "wrong-coordinator", "unusable-log")
"""Trying again cannot mend these."""

_logger = logging.getLogger(__name__)


def run_node(
    home: NodeHome,
    datasets: DatasetCache,
    *,
    on_hold: HoldListener = lambda *_: None,
    on_connect: Callable[[], None] = lambda: None,
) -> None:
    """Serve until interrupted, or until the coordinator turns the node away for good."""
    credentials = load_credentials(home)
    enrolment, identity = credentials.enrolment, credentials.identity
    address = datasets.current()[0].coordinator
    if not home.is_running():  # A killed node leaves its heartbeat behind, which must not pass for this one's.
        home.heartbeat.unlink(missing_ok=True)
    with ExitStack() as stack:
        stack.enter_context(home.exclusive())
        stack.enter_context(threadpool_limits(1, "blas"))  # spinning BLAS threads slow concurrent jobs
        stack.callback(home.heartbeat.unlink, missing_ok=True)
        troubles = Troubles(home)
        notices = Notices(home, identity.name, datasets, troubles)
        try:
            coordinator = stack.enter_context(closing(CoordinatorClient(address.url, address.ca_file, enrolment.token)))
            log = stack.enter_context(closing(Log(home.log, identity)))
            policy = stack.enter_context(closing(Policy(home.ledger, on_hold)))
            attempts = Attempts(identity, enrolment.coordinator_key, coordinator, log, datasets, policy)
            stack.callback(attempts.wind_up, _WIND_UP_SECONDS)
            datasets.preload()
            log.append([Event("started", identity.name)], {COORDINATOR: enrolment.coordinator_key})
            attempts.continuity.mark_ledger()
            stack.enter_context(_repeating(_WATCH_SECONDS, partial(notices.send_due, log, policy)))
            _Dialler(home, attempts, troubles, on_connect).run()
        except Exception as error:
            troubles.note("connection", sanitized(error))
            notices.send_stopped()
            raise


class _Dialler:
    def __init__(self, home: NodeHome, attempts: Attempts, troubles: Troubles, on_connect: Callable[[], None]) -> None:
        self._home = home
        self._attempts = attempts
        self._troubles = troubles
        self._on_connect = on_connect
        self._greeter = Greeter(home, attempts, troubles)
        self._known: tuple[Attempt, ...] = ()
        self._pauses = pauses()
        self._got_through = True
        """Whether the last try at connecting succeeded."""

    def run(self) -> None:
        with _repeating(_WATCH_SECONDS, self._greeter.refresh), _repeating(_SYNC_SECONDS, self._sync):
            while True:
                self._serve_until_cut_off()
                time.sleep(max(next(self._pauses), self._attempts.coordinator.asked_pause))

    def _serve_until_cut_off(self) -> None:
        was_shut_out, self._got_through = not self._got_through, False
        try:
            self._greeter.connect()
            self._got_through = True
            if was_shut_out:  # jobs count on the node again, so a lost poll must not cost an outage's long pause
                self._pauses = pauses()
            self._troubles.clear("connection")
            self._home.heartbeat.touch()
            _logger.info("Connected as %s.", self._attempts.identity.name)
            self._on_connect()
            while True:
                self._poll()
        except FedsemError as error:
            if error.code in _HOPELESS:
                raise
            self._greeter.is_connected = False
            self._home.heartbeat.unlink(missing_ok=True)
            self._troubles.report("connection", error, "Trying again.")

    def _poll(self) -> None:
        if self._attempts.log.failure:  # by vanishing, the node ends the jobs that it cannot refuse
            raise self._attempts.log.failure
        work = self._attempts.coordinator.call(POLL, Poll(self._greeter.boot, self._known), Work)
        for opening in work.opened:
            self._attempts.start(opening)
        self._attempts.keep_only(work.live)
        self._known, self._pauses = work.live, pauses()
        self._home.heartbeat.touch()

    def _sync(self) -> None:
        """Learn of the studies' fits and ends, and tell of those that the custodian has ended."""
        attempts = self._attempts
        if self._greeter.is_connected:
            ask = partial(attempts.coordinator.call, STUDIES, answer=StudyNews)
            ended = attempts.policy.sync_studies(ask, has_gap="gap" in self._troubles.present)
            if ended:
                attempts.log.append([Event("study-ended", attempts.identity.name, job=study) for study in ended])


@contextmanager
def _repeating(seconds: float, chore: Callable[[], None]) -> Iterator[None]:
    """Do a chore again and again in a thread of its own. A failure is logged once, until it changes."""
    stopped = threading.Event()

    def repeat() -> None:
        complaint = ""
        while not stopped.wait(seconds):
            known, complaint = complaint, ""
            try:
                chore()
            except Exception as error:
                if (complaint := str(sanitized(error))) != known and not stopped.is_set():
                    _logger.warning("%s", complaint)

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
