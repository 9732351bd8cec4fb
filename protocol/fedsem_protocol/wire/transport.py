"""The HTTP contract between a node and the coordinator.

Every call is a POST by the node, whose body and answer are the MessagePack of the structs below (`MEDIA_TYPE`), and
may be repeated if its answer is lost. All but `ENROL` carry `Authorization: Bearer <the node's token>`.

| route      | body        | answer     |
| ---------- | ----------- | ---------- |
| `ENROL`    | `Enrolment` | `Enrolled` |
| `CONNECT`  | `Greeting`     | `Welcome`  |
| `PEERS`    | none        | `Peers`    |
| `ROTATE`   | `Rotation`  | `Peers`    |
| `STUDIES`  | `StudySync` | `StudyNews` |
| `POLL`     | `Poll`      | `Work`     |
| `EXCHANGE` | `Exchange`  | `Delivery` |

Any status but 200 comes with a `Problem` in JSON. After no answer, a 429 or a 5xx, try again with back-off. Others:

| status | code                  | meaning                                                             |
| ------ | --------------------- | ------------------------------------------------------------------- |
| 401    | `bad-token`           | the token is unknown or revoked: enrol again                        |
| 403    | `bad-invitation`      | the invitation is unknown, used or expired                          |
| 403    | `node-suspended`      | an admin has suspended the node: keep trying `CONNECT`, slowly      |
| 409    | `protocol-version`    | from `ENROL` or `CONNECT`; the message names both versions          |
| 409    | `wrong-key`           | the node's key is not the one that the coordinator has for it       |
| 409    | `second-copy`         | another run of the node is connected: keep trying `CONNECT`, slowly |
| 409    | `not-connected`       | from `POLL`: the coordinator does not know this boot, so `CONNECT`  |
| 4xx    | any other             | from `EXCHANGE`: the batch is refused, so give up the attempt       |

docs/http.md has the routes by which an admin or a rehearsal makes invitations, tokens and grants.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from fedsem_base.errors import ERROR_TYPES, FederationError, FedsemError
from fedsem_protocol.audit.chain import Entry, Head
from fedsem_protocol.audit.succession import Succession
from fedsem_protocol.wire.envelope import Envelope

MEDIA_TYPE = "application/vnd.msgpack"

ENROL = "/v1/node/enrol"
CONNECT = "/v1/node/connect"
PEERS = "/v1/node/peers"
ROTATE = "/v1/node/rotate"
STUDIES = "/v1/node/studies"
POLL = "/v1/node/poll"
EXCHANGE = "/v1/node/exchange"

MAX_WAIT = 50
"""The coordinator answers every call within this many seconds, so a longer silence is a lost connection."""

ANYONE = "*"

Key = Annotated[bytes, Meta(min_length=32, max_length=32)]
_Name = Annotated[str, Meta(min_length=1, max_length=256)]
_Text = Annotated[str, Meta(max_length=2000)]


class Problem(Struct, frozen=True):
    """RFC 9457 problem details, for every route of the coordinator."""

    type: str
    title: str
    status: int
    detail: str
    """The error's message."""
    code: str
    error: str
    """The name of the `FedsemError` subclass."""
    subject: str = ""


def read_problem(status: int, body: bytes) -> FedsemError:
    """The error that an answer reports. A proxy's error page is no problem document, and gives `http-error`."""
    try:
        problem = msgspec.json.decode(body, type=Problem)
    except (msgspec.DecodeError, UnicodeDecodeError):
        advice = "The coordinator may be down." if status >= 500 else "Check the address: https://, its port and path."
        return FederationError("http-error", f"The coordinator's address answered with HTTP status {status}. {advice}")
    return ERROR_TYPES.get(problem.error, FederationError)(problem.code, problem.detail, problem.subject)


class Enrolment(Struct, frozen=True):
    """An invitation admits one key. Until the node first connects, that key may enrol again for a new token."""

    protocol: int
    """`envelope.VERSION`."""
    invitation: _Name
    key: Key
    proof: bytes
    """`identity.sign("enrol", invitation.encode())`."""


class Enrolled(Struct, frozen=True):
    node: str
    """The name that the admin gave the invitation."""
    token: str
    coordinator_key: Key


class CatalogColumn(Struct, frozen=True):
    name: _Name
    type: _Name
    """As the custodian declared it."""
    label: _Text = ""
    levels: Annotated[tuple[_Name, ...], Meta(max_length=1000)] = ()
    """The values that the custodian declares it can take, in order, written as labels are. Empty if undeclared."""
    range: tuple[float, float] | None = None
    """The least and the greatest value that the custodian declares it can take."""
    shareable: bool = False
    namespace: _Name | None = None


class CatalogEntry(Struct, frozen=True):
    """One dataset in a node's catalog. The node enforces `researchers` itself too."""

    name: Annotated[str, Meta(pattern=r"\A[^/\x00-\x1f]{1,128}\Z")]
    variables: Annotated[tuple[CatalogColumn, ...], Meta(max_length=20_000)]
    """Group and cluster columns included."""
    researchers: tuple[_Name, ...]
    """Their names, or `ANYONE` among them."""
    label: _Text = ""
    key: _Name | None = None
    """The key column's shared name. A job may use it as its cluster column."""
    namespace: _Name | None = None
    consents: Annotated[tuple[_Name, ...], Meta(max_length=100)] = ()
    """The names of the consents that its custodian has given."""
    exact_keys: bool = False
    """Whether its keys are linked as they are written, and not in their normal form."""
    hold_hours: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    """How long a job waits for its custodian's decision."""
    study_hold_hours: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    """The same for a study. If this is None, it waits until its last day."""


class Greeting(Struct, frozen=True):
    """Sent at the start, after `not-connected`, and under the same `boot` whenever the catalog changes."""

    protocol: int
    boot: _Name
    """Random for each run of the node's process. A new one restarts the attempts that the node was in."""
    key: Key
    datasets: tuple[CatalogEntry, ...]
    pinned: Annotated[dict[_Name, _Name], Meta(max_length=10_000)] = {}
    """The fingerprints that the custodian has pinned, by peer."""
    paused: bool = False
    """Whether the node refuses every job because its records have a gap."""


class Welcome(Struct, frozen=True):
    node: str
    coordinator_key: Key
    head: Head
    sent: tuple[Entry, ...] = ()
    """The node's last envelope in each of its latest attempts. A node whose log lacks one has been rolled back."""
    successions: tuple[Succession, ...] = ()
    """The coordinator's keys, oldest first. A node follows their endorsements from the key that it knows."""


class Peer(Struct, frozen=True):
    name: str
    key: Key


class Peers(Struct, frozen=True):
    """Every enrolled node that is not revoked, the caller included."""

    peers: tuple[Peer, ...]


class Rotation(Struct, frozen=True):
    """Replaces the node's key, and restarts its attempts. The token stays. A repeat changes nothing."""

    key: Key
    endorsement: bytes
    """`old.sign("rotate", key)`."""
    proof: bytes
    """`new.sign("rotate", key)`."""


class StudySync(Struct, frozen=True):
    """A node asks what has happened in its studies, and says which of them its custodian has ended."""

    open: Annotated[dict[_Name, int], Meta(max_length=10_000)]
    """For each study that the node takes for open, how many of its fits the node knows of."""
    ended: Annotated[tuple[_Name, ...], Meta(max_length=10_000)] = ()
    held: Annotated[tuple[_Name, ...], Meta(max_length=10_000)] = ()
    """These jobs outside any study wait for the custodian."""
    wants_others: bool = False
    """Whether the node may have forgotten some of its studies."""


class OtherStudy(Struct, frozen=True):
    terms: dict[str, Any]
    """The fields of its `StudyTerms`."""
    dataset: str


class StudyFit(Struct, frozen=True):
    job: str
    researcher: str
    submitted: str
    model: str
    """The researcher wrote this, so show it as plain text."""


class StudyNews(Struct, frozen=True):
    fits: dict[str, tuple[StudyFit, ...]]
    """For each study, the next fits that the node did not know of, in the order of their submission."""
    ended: tuple[str, ...]
    """Those of the studies that have ended or failed, or that the coordinator does not have."""
    over: tuple[str, ...] = ()
    """The held jobs that will have no further attempt."""
    others: tuple[OtherStudy, ...] = ()
    """If the node wants them, these are its open studies that it did not name."""


class Attempt(Struct, frozen=True, array_like=True):
    job: str
    number: int


class Poll(Struct, frozen=True):
    """The long poll for new attempts. It is the node's heartbeat, so keep one open at all times, also while computing.

    It is answered when an attempt that is not `known` starts, when a known one is cut short, or after a while.
    """

    boot: _Name
    known: tuple[Attempt, ...] = ()
    """The last answer's `live`, unchanged: also those that the node has finished with."""


class Work(Struct, frozen=True):
    live: tuple[Attempt, ...]
    """All the node's attempts that have not ended. Any other is over, so a hold on it may be dropped."""
    opened: tuple[Envelope, ...]
    """The first envelope, of kind "open", of each live attempt that was not `known`. It counts as received."""


class Exchange(Struct, frozen=True):
    """Sends envelopes of one attempt and collects the next ones. Make one such call at a time for each attempt.

    With `wait`, it is answered when there is something to deliver, or else after a while. Without, it is answered as
    soon as the node may send more. Either way the envelopes sent are by then in the coordinator's log.
    """

    attempt: Attempt
    received: Annotated[int, Meta(ge=0)]
    """The cursor: how many envelopes the node has had in this attempt, so 1 at first."""
    envelopes: tuple[Envelope, ...] = ()
    """In the order of their `sequence` for each receiver, and at most one upload."""
    wait: bool = True
    awaited: Annotated[tuple[_Name, ...], Meta(max_length=1000)] = ()
    """With `wait`, the answer is put off until there is an envelope from each of these."""


class Delivery(Struct, frozen=True):
    envelopes: tuple[Envelope, ...] = ()
    """Those from number `received` on, in order, with or without `wait`. Add their count to the cursor."""
    behind: bool = False
    """The batch was taken, but send no further upload until an empty exchange without `wait` says False."""
    ended: Head | None = None
    """Set if the attempt is over or unknown: the coordinator's signed chain head, for the node's log."""
