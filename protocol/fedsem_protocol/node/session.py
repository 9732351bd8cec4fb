"""A node's standing in one attempt: the job, its peers' keys, and the ways it may speak."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from fedsem_base.errors import RefusedError
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_protocol.aggregation import secure_sum
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.crypto.keys import Keyring
from fedsem_protocol.node.custody import Custodian
from fedsem_protocol.wire.channel import Channel
from fedsem_protocol.wire.codec import decode, encode, violation
from fedsem_protocol.wire.conversation import Turn
from fedsem_protocol.wire.envelope import Envelope
from fedsem_protocol.wire.messages import Encrypted, Held, Hello, Hellos, Message, Open, Share, Working
from fedsem_protocol.wire.roster import Roster

M = TypeVar("M", bound=Message)
_REPORT_SECONDS = 2


class NodeSession:
    def __init__(self, channel: Channel, custodian: Custodian) -> None:
        """Read the first request, which opens the job."""
        self.channel, self.custodian, self.name = channel, custodian, channel.identity.name
        channel.round = 1
        envelope = channel.take(COORDINATOR)
        opening, self._request_digest = channel.read(envelope, Open), envelope.header.digest
        self.job = job = opening.job
        keys = {member.node: member.key for member in job.members}
        is_its_own = (job.id, job.attempt) == (channel.job, channel.attempt)
        if not is_its_own or len(keys) < len(job.members) or COORDINATOR in keys or (job.analysis and not job.study):
            raise violation("the job does not match its envelope, or names a node twice")
        if keys.get(self.name) != channel.identity.public:
            raise violation("the job does not have this node's key")
        channel.keys.update(keys)
        self.roster = Roster(job.needs, job.members)
        self.keyring = Keyring(self.name, envelope.header.digest)
        self._turns, self._is_held = Counter[str](), False
        self._coordinator_key, self._reported = opening.key, time.monotonic()

    @property
    def needs(self) -> DataNeeds:
        return self.job.needs

    def meet(self) -> None:
        """Sign the job, and wait until every peer has signed the same. This also agrees on keys with each of them."""
        own = Hello(self._request_digest, self.keyring.public)
        self.answer(own)
        hellos = self.from_every_node(self.next_request(Hellos).envelopes, Hello)
        if hellos[self.name] != own:
            raise violation("this node's own key came back changed")
        if any(hello.job != own.job for hello in hellos.values()):
            raise violation("the nodes were shown different jobs")
        self.keyring.meet({node: hello.key for node, hello in hellos.items()} | {COORDINATOR: self._coordinator_key})

    def from_every_node(self, envelopes: Sequence[Envelope], expected: type[M]) -> dict[str, M]:
        """Verify and read one forwarded message of each node."""
        if tuple(envelope.header.sender for envelope in envelopes) != self.roster.nodes:
            raise violation("the roster is not the job's")
        for envelope in envelopes:
            self.channel.verify(envelope)
        return {envelope.header.sender: self.channel.read(envelope, expected) for envelope in envelopes}

    def next_request(self, *expected: type[M]) -> M:
        self.channel.round += 1
        return self.further_request(*expected)

    def further_request(self, *expected: type[M]) -> M:
        """Take the coordinator's next message in the same round."""
        envelope = self.channel.take(COORDINATOR)
        if self.channel.round > self.custodian.max_rounds:
            raise RefusedError("round-limit", f"The job needs more than {self.custodian.max_rounds} rounds.")
        self._request_digest, self._reported = envelope.header.digest, time.monotonic()
        return self.channel.read(
            envelope, {kind.kind: kind for kind in expected}.get(envelope.header.kind, expected[0])
        )

    def answer(self, message: Message) -> None:
        self._is_held = isinstance(message, Held) and bool(message.rules)
        self.channel.send(COORDINATOR, message)

    def announce(self, rules: Sequence[str]) -> None:
        self.answer(Held(tuple(rules)))
        self.channel.link.flush()

    def report(self, step: int, steps: int, done: float) -> None:
        """Now and then, say how far the round's work has come. That call also finds out if the job was cancelled."""
        if time.monotonic() > self._reported + _REPORT_SECONDS:
            self.answer(Working(int(100 * (step + min(done, 1)) / steps)))
            self.channel.link.flush()
            self._reported = time.monotonic()

    def tell(self, peer: str, purpose: str, content: object) -> None:
        self.channel.send(peer, Encrypted(self.keyring.encrypt(peer, (purpose,), encode(content))))

    def hear(self, peer: str, purpose: str, kind: Any) -> Any:
        return decode(self.keyring.decrypt(peer, (purpose,), self.channel.receive(peer, Encrypted).ciphertext), kind)

    def swap(self, purpose: str, contents: Mapping[str, object], kind: Any) -> dict[str, Any]:
        """Tell each of these peers something, encrypted, and hear the like from each."""
        if self._is_held and contents:  # A peer may be held for days, and this node must not seem to be.
            self.answer(Held(()))
        for peer, content in contents.items():
            self.tell(peer, purpose, content)
        self.channel.await_all(contents)
        return {peer: self.hear(peer, purpose, kind) for peer in contents}

    def swap_turns(self, turns: Iterable[tuple[str, Turn]]) -> dict[str, Turn]:
        purposes = {}
        for peer, turn in turns:
            self._turns[peer] += 1
            purposes[peer] = f"turn {self._turns[peer]}"
            self.tell(peer, purposes[peer], turn)
        self.channel.await_all(purposes)
        self.channel.link.flush()  # The peers' turns may have come before ours went.
        return {peer: self.hear(peer, purpose, Turn) for peer, purpose in purposes.items()}

    def contribute(self, term: secure_sum.Summand, split: bool) -> None:
        """Add this node's term to the round's secure sum."""
        hide, request = split or self.job.mode == "ring", (self.channel.round, self._request_digest)
        share = secure_sum.masked(term, self.keyring, request) if hide else secure_sum.in_the_clear(term)
        if self.job.mode == "trusted":
            self.answer(share)
            return
        ring = (*self.roster.nodes, COORDINATOR)
        if place := ring.index(self.name):
            share = secure_sum.add(share, self.channel.receive(ring[place - 1], Share))
        self.channel.send(ring[place + 1], share)
