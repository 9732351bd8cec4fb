"""Requests that wait for the custodian, and the decisions on them."""

import sqlite3
import sys
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from typing import Literal

import msgspec

from fedsem_base.errors import RefusedError
from fedsem_node.disclosure.findings import Finding
from fedsem_protocol.wire.job import StudyTerms

Answer = Literal["approve", "protect", "reject"]
State = Literal["waiting", "approved", "protected", "rejected", "expired", "withdrawn"]

LONGEST_NOTE = 2000
_STATES: dict[Answer, State] = {"approve": "approved", "protect": "protected", "reject": "rejected"}
_DECIDED = "state IN ('approved', 'protected', 'rejected')"


@dataclass(frozen=True)
class Cost:
    """What the answer `protect` would do."""

    detail: str
    share: float | None
    """This is the share of the cells that would be lost, or None if protection cannot clear the findings."""
    is_recommended: bool
    is_known: bool = True
    """This is false until the node has worked it out, and stays so if the custodian decides without it."""
    was_missed: bool = False
    """Whether the custodian last read the request before the cost was known."""

    @property
    def is_hopeless(self) -> bool:
        return self.is_known and self.share is None


AWAITED = Cost(
    "The cost is still being worked out. That mostly takes seconds, but may have to wait until the job next runs. "
    "If you protect without it, and it proves too much to recommend, you are asked again.",
    None,
    False,
    is_known=False,
)
_NOT_SHOWN = Cost("You decided before the cost was shown.", None, False, is_known=False)


@dataclass(frozen=True)
class Request:
    """What the custodian is asked. Show what the researcher wrote (model, study, filter, definitions) as text."""

    job: str
    researcher: str
    dataset: str
    model: str
    mode: str
    variables: tuple[str, ...]
    """This node's columns in the job."""
    peers: dict[str, str]
    """The other members' `node/dataset`, with the fingerprints of their keys."""
    findings: tuple[Finding, ...]
    leaving: str
    """In plain words, what would leave the node, with a line for each point."""
    study: StudyTerms | None = None
    where: str = ""
    definitions: tuple[tuple[str, str], ...] = ()
    protection: Cost | None = None
    """There is none if no finding is about the data."""
    follows: int | None = None
    """The last hold that the custodian has answered on this job or study."""

    @property
    def lacks_cost(self) -> bool:
        return self.protection is not None and not self.protection.is_known

    @property
    def is_cost_unseen(self) -> bool:
        return self.protection is not None and (self.lacks_cost or self.protection.was_missed)


@dataclass(frozen=True)
class Hold:
    id: int
    request: Request
    state: State
    for_good: bool
    created: datetime
    expires: datetime
    """When a waiting hold lapses, or a decision stops serving new attempts at its job."""
    note: str = ""


@dataclass(frozen=True)
class Scope:
    """What a decision on one finding covers, if it is made for good."""

    rule: str
    digest: bytes
    bars: bool
    """Whether rejecting the hold for good rejects every job with this finding."""


def record(db: sqlite3.Connection, agreement: bytes, request: Request, scopes: Sequence[Scope], expires: float) -> Hold:
    row = (agreement, msgspec.json.encode(request), time.time(), expires)
    hold = db.execute(
        "INSERT INTO holds (agreement, request, state, created, expires) VALUES (?, ?, 'waiting', ?, ?)", row
    ).lastrowid
    assert hold is not None
    db.executemany("INSERT INTO scopes VALUES (?, ?, ?, ?)", [(hold, *astuple(scope)) for scope in scopes])
    return find(db, hold)


def add_cost(db: sqlite3.Connection, hold: int, cost: Cost) -> Hold | None:
    """Complete a hold that still waits without its cost. Return None for any other."""
    found = find(db, hold)
    if found.state != "waiting" or not (awaited := found.request.protection) or awaited.is_known:
        return None
    return _with_cost(db, found, replace(cost, was_missed=awaited.was_missed))


def show(db: sqlite3.Connection, hold: Hold) -> Hold:
    """Note whether the custodian, who is about to read the hold, will see its cost."""
    cost = hold.request.protection
    return _with_cost(db, hold, replace(cost, was_missed=not cost.is_known)) if cost else hold


def of_agreements(db: sqlite3.Connection, agreements: Sequence[bytes]) -> list[Hold]:
    """Return the holds on a job or study that are waiting, or whose decision is in force."""
    condition = f"agreement IN ({', '.join('?' * len(agreements))}) AND state != 'withdrawn' AND expires > ?"
    return _select(db, condition, *agreements, time.time())


def precedent(db: sqlite3.Connection, scope: Scope) -> Hold | None:
    """Return the decision for good that covers a scope, if any. A rejection prevails, and then the latest."""
    covering = "id IN (SELECT hold FROM scopes WHERE digest = ? AND (bars OR state != 'rejected'))"
    found = _select(db, f"{_DECIDED} AND for_good AND {covering}", scope.digest)
    return max(found, key=lambda hold: (hold.state == "rejected", hold.id), default=None)


def find(db: sqlite3.Connection, hold: int) -> Hold:
    if not (found := _select(db, "id = ?", min(max(hold, 0), sys.maxsize))):
        raise RefusedError("unknown-hold", f"There is no hold {hold}. List them with `fedsem node review`.")
    return found[0]


def waiting(db: sqlite3.Connection) -> list[Hold]:
    return _select(db, "state = 'waiting' AND expires > ?", time.time())


def standing(db: sqlite3.Connection) -> list[Hold]:
    return _select(db, f"{_DECIDED} AND for_good")


def decide(db: sqlite3.Connection, hold: int, answer: Answer, for_good: bool, note: str) -> Hold:
    found = find(db, hold)
    if found.state != "waiting":
        raise RefusedError("hold-closed", f"Hold {hold} needs no decision: it is {found.state}.")
    if len(note) > LONGEST_NOTE:
        raise RefusedError("long-note", f"A note may have at most {LONGEST_NOTE:,} characters. Shorten it.")
    if found.request.is_cost_unseen:
        _with_cost(db, found, _NOT_SHOWN)
    # A decision made at the last minute must still serve an attempt that is restarted after it. A study's always does.
    lasts = (found.expires - found.created).total_seconds()
    expires = time.time() + lasts if found.request.study is None else end_of(found.request.study)
    change = (_STATES[answer], for_good, expires, note, hold)
    db.execute("UPDATE holds SET state = ?, for_good = ?, expires = ?, note = ? WHERE id = ?", change)
    return find(db, hold)


def revoke(db: sqlite3.Connection, hold: int) -> Hold:
    if not find(db, hold).for_good:
        raise RefusedError("not-for-good", f"Hold {hold} has no decision for good to take back.")
    db.execute("UPDATE holds SET state = 'withdrawn', for_good = 0, expires = ? WHERE id = ?", (time.time(), hold))
    return find(db, hold)


def withdraw(db: sqlite3.Connection, agreement: bytes) -> None:
    """Take back what still waits for a decision."""
    query = "UPDATE holds SET state = 'withdrawn' WHERE agreement = ? AND state = 'waiting' AND expires > ?"
    db.execute(query, (agreement, time.time()))


def withdraw_jobs(db: sqlite3.Connection, jobs: Sequence[str]) -> None:
    over = [(hold.id,) for hold in waiting(db) if hold.request.job in jobs and not hold.request.study]
    db.executemany("UPDATE holds SET state = 'withdrawn' WHERE id = ?", over)


def end_of(study: StudyTerms) -> float:
    return datetime.combine(study.ends, datetime.max.time(), UTC).timestamp()


def _with_cost(db: sqlite3.Connection, hold: Hold, cost: Cost) -> Hold:
    request = replace(hold.request, protection=cost)
    db.execute("UPDATE holds SET request = ? WHERE id = ?", (msgspec.json.encode(request), hold.id))
    return replace(hold, request=request)


def _select(db: sqlite3.Connection, condition: str, *values: object) -> list[Hold]:
    rows = db.execute(
        f"SELECT id, request, state, for_good, created, expires, note FROM holds WHERE {condition} ORDER BY id", values
    )
    return [
        Hold(
            hold,
            msgspec.json.decode(request, type=Request),
            "expired" if state == "waiting" and expires <= time.time() else state,
            bool(for_good),
            datetime.fromtimestamp(created, UTC),
            datetime.fromtimestamp(expires, UTC),
            note,
        )
        for hold, request, state, for_good, created, expires, note in rows
    ]
