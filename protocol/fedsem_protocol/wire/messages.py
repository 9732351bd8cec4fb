"""Every message. Its `kind` is its name on the wire, and a field that the receiver does not know is refused."""

import secrets
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct, field

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_estimation.statistics.composition import Census
from fedsem_estimation.statistics.labels import Labels
from fedsem_estimation.statistics.layout import StratumKey
from fedsem_estimation.statistics.patterns import Bits
from fedsem_estimation.statistics.source import Query
from fedsem_estimation.statistics.summary import UnivariateMoments
from fedsem_protocol.crypto.pseudonyms import Words
from fedsem_protocol.wire.envelope import Envelope
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.packed import PackedResidues
from fedsem_protocol.wire.roster import Holders

_Short = Annotated[str, Meta(max_length=256)]
_ExchangeKey = Annotated[bytes, Meta(min_length=32, max_length=32)]


class Message(Struct, frozen=True, forbid_unknown_fields=True):
    kind: ClassVar[str]


class _Salted(Message, frozen=True, kw_only=True):
    """Logs keep each body's digest, against which a guess at a short body could otherwise be tested."""

    salt: bytes = field(default_factory=lambda: secrets.token_bytes(16))


class Open(Message, frozen=True):
    kind = "open"

    job: Job
    key: _ExchangeKey
    """The coordinator made this X25519 key for the attempt."""


class Hello(Message, frozen=True):
    """A node sends this once its custodian has agreed to the job."""

    kind = "hello"

    job: bytes
    """The digest of the `Open` that this node was shown."""
    key: _ExchangeKey
    """The node made this X25519 key for the attempt."""


class Hellos(Message, frozen=True):
    kind = "hellos"

    envelopes: tuple[Envelope, ...]


class Upload(_Salted, frozen=True):
    """A stretch of a node's stream of pseudonyms or masked rows. None ends each run of blocks."""

    kind = "upload"

    blocks: tuple[Words | None, ...]


Operation = Literal["products", "rows", "gram", "end"]


class Operands(_Salted, frozen=True):
    """A holder's masked shares, for the coordinator to multiply. They are paced as any upload is."""

    kind = "upload"

    operation: Operation
    """`gram` asks for the products of the `rows` so far."""
    masked: PackedResidues | None = None
    """Primes by the sender's columns by rows."""
    holders: Bools | None = None
    """Sharers by columns: who has a share."""
    picks: Ints | None = None
    """For `products`: the left and the right columns whose products are added up in each result."""


class Dealt(_Salted, frozen=True):
    """A holder's share of those results of the coordinator's in which it is the first. It draws the others."""

    kind = "dealt"

    share: PackedResidues


class UsableFlags(Message, frozen=True):
    kind = "offered"

    usable: Bits
    """One bit for each pseudonym uploaded."""


class Segments(Message, frozen=True):
    kind = "segments"

    holders: tuple[Holders, ...]
    codes: Ints
    """For each pseudonym of the receiver, an index into `holders`, or one past its end if the unit is not used."""


class Encrypted(Message, frozen=True):
    """From node to node, unreadable to the relay."""

    kind = "sealed"

    ciphertext: bytes


class Note(Struct, frozen=True, forbid_unknown_fields=True):
    """What one holder of a segment tells another, encrypted."""

    holders: Holders
    pseudonyms: bytes
    """The digest of the segment's pseudonyms, in order."""
    observed: Bits | None = None
    labels: dict[str, Labels] = {}
    """The label columns that the receiver lacks."""
    passes: Bits | None = None
    """Which people pass the sender's clauses of the filter."""
    headcount: Ints | None = None
    left_out: Bits | None = None
    """The units that the sender's custodian has had left out."""
    census: Census | None = None


class SegmentConfirmation(Struct, frozen=True, forbid_unknown_fields=True):
    """A holder's word on which units a segment has."""

    holders: Holders
    pseudonyms: bytes
    seed: bytes | None
    """For the masks, from the first sharer to the others."""


class Report(Struct, frozen=True, forbid_unknown_fields=True):
    """What a node tells each other linking node, encrypted, each time that it has applied its rules."""

    rules: list[_Short]
    """Those that may expose people whom the receiver shares."""
    is_clear: bool
    protects: bool
    """Whether it will change the rows in this turn, on an answer that its custodian has already given."""
    segments: list[SegmentConfirmation] = []
    """Only the first report has these."""


class Held(Message, frozen=True):
    """This may come at any time, and is not a round's answer. With no rules, it says that the hold is over."""

    kind = "held"

    rules: Annotated[tuple[_Short, ...], Meta(max_length=16)]


class Working(Message, frozen=True):
    """This too may come at any time, while a round's work is long."""

    kind = "working"

    percent: Annotated[int, Meta(ge=0, le=100)]


class Clearance(Struct, frozen=True, forbid_unknown_fields=True):
    """What a custodian's side lets leave."""

    rules: Annotated[tuple[_Short, ...], Meta(max_length=16)] = ()
    """The custodian has decided on findings under these."""
    is_protected: bool = False
    by_stratum: bool = True
    """Whether each stratum's moments may be released. If not, the node answers only trial points."""
    all_higher_moments: bool = True
    """Whether a study may release them at once. If not, each of its models spends some of a budget."""


class Clear(_Salted, frozen=True):
    kind = "clear"

    clearance: Clearance
    supplies: tuple[str, ...]
    """The variables of which the node supplies any value."""
    version: _Short


class Clears(Message, frozen=True):
    """Every node's `Clear`, which precedes the next request."""

    kind = "clears"

    envelopes: tuple[Envelope, ...]


class ListStrata(Message, frozen=True):
    kind = "survey"

    group: str | None


class StrataFound(_Salted, frozen=True):
    kind = "kinds"

    kinds: tuple[StratumKey, ...]


class Count(_Salted, frozen=True):
    kind = "count"

    group: str | None
    """The totals, and the queries until the next `Count`, are by this grouping column."""
    kinds: tuple[StratumKey, ...]
    """These are the strata of all nodes together. Each node works out from them where its own terms go."""
    split: bool
    """Whether any unit of the job is split. Then all sums are masked, in trusted mode too."""


class Scaling(Struct, frozen=True, forbid_unknown_fields=True):
    centre: Floats
    scale: Floats
    spreads: tuple[UnivariateMoments, ...]
    rows: Annotated[int, Meta(ge=1)]
    sides: dict[str, Floats] = {}
    """For each product across nodes, its sides' means and then their standard deviations."""


class Ask(Message, frozen=True):
    kind = "ask"

    queries: tuple[Query, ...]
    scaling: Scaling | None = None
    """The first after a `Count` must have it."""


class Share(_Salted, frozen=True):
    """A term of a secure sum, or its running total."""

    kind = "share"

    words: Words
    """Each adds mod 2⁶⁴."""
    wide: bytes
    """One little-endian integer, which adds mod 256 to the power of its length."""
    residues: tuple[Ints, ...] = ()
    """Each has a row for each of the first few primes, which adds mod that prime."""


class Refusal(Message, frozen=True):
    kind = "refusal"

    code: _Short
    subject: _Short = ""
    note: Annotated[str, Meta(max_length=2000)] = ""
    """A custodian wrote this for the researcher, with a rejection."""
