"""Every message. An envelope's kind is the class's name in lower case."""

from typing import Annotated

from msgspec import Meta, Struct

from estimation.arrays import Floats, Ints
from estimation.data.census import Spread
from estimation.data.evidence import Query
from estimation.data.patterns import Bits
from estimation.data.table import Labels
from estimation.data.tally import Kind, Slots
from protocol.envelope import Envelope
from protocol.job import Job
from protocol.tokens import Words

Holders = tuple[str, ...]
"""The nodes that hold a segment, in the job's order."""

_Short = Annotated[str, Meta(max_length=256)]


class Message(Struct, frozen=True):
    @classmethod
    def kind(cls) -> str:
        return cls.__name__.lower()


class Open(Message, frozen=True):
    job: Job


class Offer(Struct, frozen=True):
    """What a node has of the columns that the job needs."""

    columns: tuple[str, ...]
    labels: tuple[str, ...]
    key_namespace: str | None
    cluster_namespace: str | None
    per_cluster: bool
    """Whether a row is a cluster, not a person."""
    version: _Short


class Hello(Message, frozen=True):
    job: bytes
    """The digest of the `Open` that this node was shown."""
    key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    """An X25519 key made for this attempt."""
    offer: Offer


class Hellos(Message, frozen=True):
    envelopes: tuple[Envelope, ...]


class Upload(Message, frozen=True):
    """A stretch of a node's stream of tokens or masked rows. None ends each run of blocks."""

    blocks: tuple[Words | None, ...]


class Offered(Message, frozen=True):
    usable: Bits
    """One bit for each token uploaded."""


class Segments(Message, frozen=True):
    holders: tuple[Holders, ...]
    codes: Ints
    """For each token of the receiver, an index into `holders`, or one past its end if the unit is not used."""


class Sealed(Message, frozen=True):
    """From node to node, unreadable to the relay."""

    ciphertext: bytes


class Note(Struct, frozen=True):
    """What one holder of a segment tells another, sealed."""

    holders: Holders
    tokens: bytes
    """The digest of the segment's tokens, in order."""
    observed: Bits | None = None
    labels: dict[str, Labels] = {}
    """The label columns that the receiver lacks."""
    label_digests: dict[str, bytes] = {}
    """Those that both have."""
    headcount: Ints | None = None


class Pledge(Struct, frozen=True):
    """A holder's word on which units a segment has."""

    holders: Holders
    tokens: bytes
    seed: bytes | None
    """For the masks, from the first sharer to the others."""


class Report(Struct, frozen=True):
    """What a node tells each fellow holder, sealed, once it has applied its rules."""

    segments: list[Pledge]
    rules: list[str]
    """Those that tripped on shared rows."""


class Held(Message, frozen=True):
    rules: Annotated[tuple[_Short, ...], Meta(max_length=16)]


class Clear(Message, frozen=True):
    pass


class Survey(Message, frozen=True):
    pass


class Kinds(Message, frozen=True):
    kinds: tuple[Kind, ...]


class Count(Message, frozen=True):
    slots: Slots
    split: bool
    """Whether any unit of the job is split. Then all sums are masked, in trusted mode too."""


class Scaling(Struct, frozen=True):
    centre: Floats
    scale: Floats
    spreads: tuple[Spread, ...]


class Ask(Message, frozen=True):
    queries: tuple[Query, ...]
    scaling: Scaling | None = None
    """With the first only."""


class Share(Message, frozen=True):
    """A term of a secure sum, or its running total."""

    words: Words
    """Each adds mod 2⁶⁴."""
    wide: bytes
    """One little-endian integer, which adds mod 256 to the power of its length."""


class Refusal(Message, frozen=True):
    code: _Short
    subject: _Short = ""
