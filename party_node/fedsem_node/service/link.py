"""One attempt's envelopes, carried over HTTP."""

import threading
from collections import deque
from concurrent.futures import Future

from fedsem_node.audit.attempt_log import AttemptLog
from fedsem_node.coordinator_client import CoordinatorClient
from fedsem_protocol.wire.envelope import Envelope
from fedsem_protocol.wire.link import UPLOAD, UPLOAD_BYTES, SessionEnded
from fedsem_protocol.wire.transport import EXCHANGE, Attempt, Delivery, Exchange


class HttpLink:
    """A `fedsem_protocol.wire.link.Link` in which one request both sends and waits."""

    def __init__(
        self, coordinator: CoordinatorClient, opening: Envelope, attempt_log: AttemptLog, cancelled: threading.Event
    ) -> None:
        self._coordinator = coordinator
        self._attempt = Attempt(opening.header.job, opening.header.attempt)
        self._attempt_log = attempt_log
        self._cancelled = cancelled
        self._inbox = deque([opening])
        self._outbox: list[Envelope] = []
        self._received = 1
        self._behind = False
        self._ended = False
        self._under_way: Future[Delivery | None] | None = None
        """A large message travels while the next is worked out."""

    def send(self, envelope: Envelope) -> None:
        self._settle()
        is_upload = envelope.header.kind == UPLOAD
        while is_upload and (self._behind or any(queued.header.kind == UPLOAD for queued in self._outbox)):
            self._exchange(wait=False)
        self._outbox.append(envelope)
        if envelope.header.size > UPLOAD_BYTES // 2:  # a smaller one saves a call by going with the next message
            request, self._under_way = self._request(wait=False), Future()
            threading.Thread(target=self._carry, args=(request, self._under_way), daemon=True).start()

    def flush(self) -> None:
        self._settle()
        if self._outbox:
            self._exchange(wait=False)

    def receive(self, *awaited: str) -> Envelope:
        self._settle()
        # An upload is always followed by its round's answer, and can wait for that.
        while not self._inbox or any(queued.header.kind != UPLOAD for queued in self._outbox):
            self._exchange(wait=not self._inbox, awaited=awaited)
        envelope = self._inbox.popleft()
        self._attempt_log.received(envelope)
        return envelope

    def await_end(self) -> None:
        """After giving up, wait once for the coordinator to end the attempt, and so to hand over its chain's head."""
        self._outbox.clear()
        self._settle()
        self._exchange(wait=True)

    def _exchange(self, *, wait: bool, awaited: tuple[str, ...] = ()) -> None:
        self._take(self._call(self._request(wait=wait, awaited=awaited)))

    def _settle(self) -> None:
        """Only one call may be open at a time."""
        under_way, self._under_way = self._under_way, None
        if under_way:
            self._take(under_way.result())

    def _request(self, *, wait: bool, awaited: tuple[str, ...] = ()) -> Exchange:
        """Empty the outbox into a request, and into the log."""
        if self._ended:
            raise SessionEnded
        # Once the attempt is known to be over, nothing more leaves: the call only fetches the head.
        envelopes = () if self._cancelled.is_set() else tuple(self._outbox)
        self._outbox.clear()
        for envelope in envelopes:
            self._attempt_log.sent(envelope)
        if envelopes:
            self._attempt_log.commit()
        return Exchange(self._attempt, self._received, envelopes, wait, awaited)

    def _call(self, request: Exchange) -> Delivery | None:
        return self._coordinator.call_with_retry(EXCHANGE, request, Delivery, self._cancelled)

    def _carry(self, request: Exchange, outcome: Future[Delivery | None]) -> None:
        try:
            outcome.set_result(self._call(request))
        except Exception as error:
            outcome.set_exception(error)

    def _take(self, delivery: Delivery | None) -> None:
        if delivery and delivery.ended:
            self._attempt_log.witnessed(delivery.ended)
        if delivery is None or delivery.ended or self._cancelled.is_set():
            self._ended = True
            raise SessionEnded
        self._inbox += delivery.envelopes
        self._received += len(delivery.envelopes)
        self._behind = delivery.behind
