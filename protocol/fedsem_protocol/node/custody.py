"""What a node's part of the protocol asks of its custodian's side: data, consent, and leave to release."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.labels import Labels
from fedsem_estimation.statistics.patterns import Bits
from fedsem_estimation.statistics.rows.table import DataTable
from fedsem_protocol.crypto.pseudonyms import Digests
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.messages import Clearance

Consent = Literal["trusted", "linking", "assisted", "missingness"]

Announce = Callable[[Sequence[str]], None]
"""Tells the coordinator that the job is held. It names only rules that do not depend on data, or else `review`."""


@dataclass(frozen=True, repr=False)
class Keys:
    column: str
    """Its shared name. A dataset whose key is a job's cluster column has one row for each cluster."""
    namespace: str
    digests: Digests
    """`hash_keys` of the rows' keys, all different."""
    written: Digests | None = None
    """The same of the keys as the source spells them, if that differs. Clusters link by these, and a ledger
    from 0.1.0 knows people by them."""


@dataclass(frozen=True, repr=False)
class Dataset:
    """The offered columns under their shared names, fixed for the length of a job."""

    table: DataTable
    version: str
    keys: Keys | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Exposure:
    """The rows that a job's aggregates would cover at this node. Each array has one entry for each of `rows`."""

    dataset: Dataset
    """Its table reads the job's variables. `table.inputs` gives the offered columns under one."""
    variables: tuple[str, ...]
    """This node's variables in the job. Of a sum that is split between nodes, the table reads this node's terms."""
    rows: Ints
    """Indices into the table. There may be none. A shared segment's rows are in the same order at all its holders."""
    segment: Ints
    """Each row's place in `holders`."""
    holders: tuple[tuple[str, ...], ...]
    """The nodes that hold each segment's people."""
    shared: Bools
    """Whether another node holds part of this row, or of its cluster."""
    groups: Mapping[str, Labels]
    """The labels of each grouping column. Each grouping is released separately, over all the rows."""
    observed: Bits | None = None
    """Under FIML, which of all the job's variables the row has, at all its holders together."""
    cluster: Ints | None = None
    """A number for the row's cluster, if the job has a cluster column. Some numbers may go unused."""
    cluster_size: Ints | None = None
    """The people in the row's cluster, at all holders together."""
    twice: Bools | None = None
    """Whether a peer has one of this row's variables too. Changing the nodes' order would set such rows apart."""
    is_final: bool = True
    """This is false for a preview that linkage may change. It lacks what peers hold, and counts no row as shared."""


@dataclass(frozen=True, repr=False)
class Protection:
    """How to release less than an `Exposure`. The other holders of a row leave out and blank the same."""

    left_out: Bools
    observed: Bits | None = None
    """Under FIML, the cells to keep."""


@dataclass(frozen=True)
class Screened:
    """What a node's linked peers are told of one screening."""

    tripped: Sequence[tuple[str, Collection[str]]] = ()
    """Each rule that trips, with the peers whose people it may concern."""
    protects: bool = False
    """Whether the custodian has already chosen protection that clears them."""


@dataclass(frozen=True)
class PeerFinding:
    """A rule that tripped on shared rows at another of their holders."""

    node: str
    rule: str


class Review(Protocol):
    """The custodian's part in one attempt. A method may wait for a decision, and raises `rejected` or `hold-expired`.

    A job that stands alone or opens a study calls `agree`; then `screen` and `settle` until no holder changes its rows;
    then `clear` and `confirm`. A fit in a study calls `resume` and `begin_fit`.
    """

    def agree(self, preview: Callable[[], Exposure] | None, announce: Announce) -> None:
        """Return once anything that depends on the data may leave. There is no preview if the data has a fault."""
        ...

    def screen(self, exposure: Exposure) -> Screened:
        """Apply the rules."""
        ...

    def settle(self, at_peers: Sequence[PeerFinding], announce: Announce) -> Protection | None:
        """Get a decision on the last screening's findings, if they need one. Return any change to its rows."""
        ...

    def clear(self, at_peers: Sequence[PeerFinding], announce: Announce) -> Clearance:
        """The rows are now fixed. `at_peers` are the findings that other holders have approved as they are."""
        ...

    def confirm(self, suppliers: Collection[frozenset[str]], announce: Announce) -> None:
        """Check the sets of nodes that really supply rows. When this returns, the ledger has the release on disk."""
        ...

    def keep(self, rows: bytes) -> None:
        """Store which rows a study has, until it ends."""
        ...

    def resume(self) -> bytes:
        """Return what `keep` stored, if the job's study is one that was agreed and has not ended."""
        ...

    def begin_fit(self) -> None:
        """Charge the study for a fit's tables and bootstrap draws, now that every node has accepted it."""
        ...

    def spend(self, numbers: int) -> None:
        """Count further higher moments of one group, for a fit in a study. Raise `budget-spent` past the limit."""
        ...


class Custodian(Protocol):
    """One attempt at one job. Each method may raise a `FedsemError`, of which only code and subject leave."""

    @property
    def max_rounds(self) -> int: ...

    def admit(self, job: Job) -> Review:
        """Check the researchers, the offer, the day's cap and that every peer's key is pinned. This reads no data."""
        ...

    def dataset(self) -> Dataset: ...

    def require(self, consent: Consent) -> None: ...

    def note_unlike(self, variables: Sequence[str]) -> None:
        """Tell the custodian alone that these variables are so unlike the pooled ones that their coding may differ."""
        ...
