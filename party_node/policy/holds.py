"""Held jobs, and the custodian's decisions on them."""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import msgspec

from estimation.errors import RefusedError
from protocol.custody import Finding

State = Literal["waiting", "approved", "rejected", "expired", "withdrawn"]


@dataclass(frozen=True)
class Request:
    """What the custodian is asked. The researcher wrote `model`, so show it as plain text."""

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
    """In plain words, what would leave the node."""


@dataclass(frozen=True)
class Hold:
    id: int
    request: Request
    state: State
    for_good: bool
    created: datetime
    expires: datetime


@dataclass(frozen=True)
class Scope:
    """Digests of what a decision on one finding covers, when made once and when made for good."""

    rule: str
    once: bytes
    for_good: bytes


def record(db: sqlite3.Connection, request: Request, scopes: Sequence[Scope], expires: float) -> int:
    """A new hold, or the undecided one that an earlier attempt at the job left."""
    digest, now = b"".join(sorted(scope.once for scope in scopes)), time.time()
    undecided = "SELECT id FROM holds WHERE digest = ? AND state IN ('waiting', 'withdrawn') AND expires > ?"
    if earlier := db.execute(undecided, (digest, now)).fetchone():
        db.execute("UPDATE holds SET state = 'waiting' WHERE id = ?", earlier)
        return earlier[0]
    (hold,) = db.execute(
        "INSERT INTO holds (digest, request, state, created, expires) VALUES (?, ?, 'waiting', ?, ?) RETURNING id",
        (digest, msgspec.json.encode(request), now, expires),
    ).fetchone()
    db.executemany("INSERT INTO scopes VALUES (?, ?, ?, ?)", [(hold, s.rule, s.once, s.for_good) for s in scopes])
    return hold


def find(db: sqlite3.Connection, hold: int) -> Hold:
    if not (found := _select(db, "id = ?", hold)):
        raise RefusedError("unknown-hold", f"There is no hold {hold}. List them with `fedsem node review`.")
    return found[0]


def waiting(db: sqlite3.Connection) -> list[Hold]:
    return _select(db, "state = 'waiting' AND expires > ?", time.time())


def standing(db: sqlite3.Connection) -> list[Hold]:
    return _select(db, "state IN ('approved', 'rejected') AND for_good")


def decide(db: sqlite3.Connection, hold: int, *, approve: bool, for_good: bool) -> Hold:
    found = find(db, hold)
    if found.state != "waiting":
        raise RefusedError("hold-closed", f"Hold {hold} needs no decision: it is {found.state}.")
    state = "approved" if approve else "rejected"
    db.execute("UPDATE holds SET state = ?, for_good = ? WHERE id = ?", (state, for_good, hold))
    return find(db, hold)


def revoke(db: sqlite3.Connection, hold: int) -> Hold:
    if not find(db, hold).for_good:
        raise RefusedError("not-for-good", f"Hold {hold} has no decision for good to take back.")
    db.execute("UPDATE holds SET state = 'withdrawn', for_good = 0, expires = ? WHERE id = ?", (time.time(), hold))
    return find(db, hold)


def withdraw(db: sqlite3.Connection, hold: int) -> None:
    db.execute("UPDATE holds SET state = 'withdrawn' WHERE id = ? AND state = 'waiting'", (hold,))


def _select(db: sqlite3.Connection, condition: str, *values: float) -> list[Hold]:
    rows = db.execute(
        f"SELECT id, request, state, for_good, created, expires FROM holds WHERE {condition} ORDER BY id", values
    )
    return [
        Hold(
            hold,
            msgspec.json.decode(request, type=Request),
            "expired" if state == "waiting" and expires <= time.time() else state,
            bool(for_good),
            datetime.fromtimestamp(created, UTC),
            datetime.fromtimestamp(expires, UTC),
        )
        for hold, request, state, for_good, created, expires in rows
    ]
