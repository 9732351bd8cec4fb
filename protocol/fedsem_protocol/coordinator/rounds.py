"""The coordinator's rounds: one request to every node, and their answers or their sum."""

import hashlib
from collections.abc import Mapping
from functools import reduce
from typing import TypeVar

from fedsem_protocol.aggregation import secure_sum
from fedsem_protocol.aggregation.assistant import Assistant
from fedsem_protocol.coordinator.progress import Progress
from fedsem_protocol.crypto.identity import COORDINATOR, Identity
from fedsem_protocol.crypto.keys import Keyring, exchange_key
from fedsem_protocol.wire.channel import Channel
from fedsem_protocol.wire.codec import encode, violation
from fedsem_protocol.wire.envelope import Envelope
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.link import RelayLink
from fedsem_protocol.wire.messages import Held, Hello, Hellos, Message, Open, Refusal, Share, Upload, Working
from fedsem_protocol.wire.refusals import explain

M = TypeVar("M", bound=Message)


class Rounds:
    def __init__(self, job: Job, identity: Identity, link: RelayLink, progress: Progress) -> None:
        self.job, self.link, self._progress = job, link, progress
        self.nodes = [member.node for member in job.members]
        self.channel = Channel(identity, job.id, job.attempt, link, {member.node: member.key for member in job.members})
        self.channel.on_arrival = self._notice
        self.holds: dict[str, set[str]] = {}
        """The rules that each node has announced."""
        self.preface: Message | None = None
        """This goes to every node just before the next request."""
        self._request_digest = b""
        self._percent: dict[str, int] = {}

    def open(self) -> Hellos:
        """Put the job to the nodes, and wait until every custodian has agreed. Return the next round's request."""
        private = exchange_key()
        self.request("agreement", Open(self.job, bytes(private.public_key)))
        envelopes = self.envelopes()
        self._keyring = Keyring(COORDINATOR, self._request_digest, private)
        self._keyring.meet({node: self.channel.read(hello, Hello).key for node, hello in envelopes.items()})
        self.assistant = Assistant(self.channel, self._keyring)
        return Hellos(tuple(envelopes.values()))

    def request(self, purpose: str, request: Message | Mapping[str, Message]) -> None:
        """Start a round, with one request for all nodes or one for each."""
        self.channel.round += 1
        self._percent.clear()
        self._progress.started(self.channel.round, purpose)
        body = encode(request) if isinstance(request, Message) else None
        self._request_digest = hashlib.sha256(body or b"").digest()
        for node in self.nodes:
            if self.preface:
                self.channel.send(node, self.preface)
            self.channel.send(node, request if isinstance(request, Message) else request[node], body)
        self.preface = None

    def envelopes(self) -> dict[str, Envelope]:
        """Every node's answer, however long its custodian holds it."""
        return {node: self.channel.take(node) for node in self.nodes}

    def answers(self, expected: type[M]) -> dict[str, M]:
        return {node: self.channel.read(envelope, expected) for node, envelope in self.envelopes().items()}

    def total(self, size: secure_sum.Size, split: bool) -> Share:
        """Take this round's secure sum."""
        if self.job.mode == "trusted":
            total = reduce(secure_sum.add, self.answers(Share).values())
        else:
            total = self.channel.receive(self.nodes[-1], Share)
            for node in self.nodes[:-1]:
                self._progress.answered(node)
        if secure_sum.size_of(total) != size:
            raise violation("a sum has the wrong size")
        is_masked = split or self.job.mode == "ring"
        return (
            secure_sum.unmasked(total, self._keyring, (self.channel.round, self._request_digest))
            if is_masked
            else total
        )

    def _notice(self, envelope: Envelope) -> None:
        node, kind = envelope.header.sender, envelope.header.kind
        if kind == Refusal.kind:
            refusal = self.channel.read(envelope, Refusal)
            raise explain(node, refusal.code, refusal.subject, refusal.note)
        if kind == Held.kind:
            rules = self.channel.read(envelope, Held).rules
            self.holds.setdefault(node, set()).update(rules)
            self._progress.held(node, rules)
        elif kind == Working.kind:
            self._percent[node] = self.channel.read(envelope, Working).percent
            self._progress.advanced(min(self._percent.values()))
        elif kind != Upload.kind:
            self._percent.pop(node, None)
            self._progress.answered(node)
