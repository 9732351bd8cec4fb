"""Lasting numbers for a cohort's units, so that the ledger knows them again after the source changes."""

import sqlite3
from collections.abc import Iterator

import msgspec
import numpy as np

from estimation.arrays import Ints
from party_node.policy import marks
from party_node.policy.cohort import Cohort
from party_node.policy.marks import Marks
from protocol.custody import Dataset
from protocol.tokens import as_bytes


class _Basis(msgspec.Struct, frozen=True):
    """What units are recognised by: keys of a namespace, or else the content of these columns."""

    namespace: str | None
    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: Dataset) -> "_Basis":
        return cls(data.keys.namespace) if data.keys else cls(None, data.table.names, tuple(sorted(data.table.labels)))

    def marks(self, data: Dataset, secret: bytes) -> Marks | None:
        """None if the data no longer has what it takes."""
        if self.namespace is not None:
            return marks.of_keys(data.keys.digests, secret) if self == self.of(data) and data.keys else None
        if set(self.numbers) <= set(data.table.names) and set(self.labels) <= set(data.table.labels):
            return marks.of_rows(data.table, self.numbers, self.labels, secret)
        return None


def cohort_name(db: sqlite3.Connection, secret: bytes, dataset: str, data: Dataset) -> str:
    """Under which the ledger knows a dataset's people. One that is new or renamed joins the cohort that has them."""
    if known := db.execute("SELECT cohort FROM datasets WHERE name = ?", (dataset,)).fetchone():
        return known[0]
    cohort = next(_cohorts_with(db, secret, data), dataset)
    db.execute("INSERT INTO datasets VALUES (?, ?)", (dataset, cohort))
    return cohort


def _cohorts_with(db: sqlite3.Connection, secret: bytes, data: Dataset) -> Iterator[str]:
    """Those with keys of the same namespace; or without keys, with most of the smaller one's rows in common."""
    query = "SELECT cohort, basis FROM registers WHERE cohort IN (SELECT cohort FROM datasets)"
    for cohort, stored in db.execute(query).fetchall():
        basis = msgspec.json.decode(stored, type=_Basis)
        if basis.namespace is not None:
            if basis == _Basis.of(data):
                yield cohort
        elif (present := basis.marks(data, secret)) is not None:
            earlier = _marks(db, cohort)
            if 2 * np.count_nonzero(_match(earlier, present) >= 0) > min(len(earlier), len(present)):
                yield cohort


def identify(db: sqlite3.Connection, secret: bytes, cohort: Cohort) -> Ints:
    """The number of the unit in each row of the cohort's table."""
    data, basis = cohort.data, _Basis.of(cohort.data)
    found = db.execute("SELECT version, basis, numbering FROM registers WHERE cohort = ?", (cohort.name,)).fetchone()
    if found and found[0] == data.version and msgspec.json.decode(found[1], type=_Basis) == basis:
        return _numbering(found[2], len(data.table))
    known = present = basis.marks(data, secret)
    assert present is not None and known is not None
    numbers: Ints = np.arange(len(present))
    if found:
        earlier, old_basis = _marks(db, cohort.name), msgspec.json.decode(found[1], type=_Basis)
        comparable = present if old_basis == basis else old_basis.marks(data, secret)
        numbers = np.full(len(present), -1) if comparable is None else _match(earlier, comparable)
        if basis.namespace is None or comparable is None:
            _pair_in_order(numbers, _numbering(found[2], len(earlier)), len(earlier))
        newcomers = np.flatnonzero(numbers < 0)
        numbers[newcomers] = len(earlier) + np.arange(len(newcomers))
        known = np.concatenate([earlier, present[newcomers]])
        known[numbers] = present
    is_plain = (numbers == np.arange(len(numbers))).all()
    numbering = b"" if is_plain else numbers.astype("<u4").tobytes()
    db.execute(
        "INSERT OR REPLACE INTO registers VALUES (?, ?, ?, ?, ?)",
        (cohort.name, data.version, msgspec.json.encode(basis), numbering, as_bytes(known)),
    )
    return numbers


def _marks(db: sqlite3.Connection, cohort: str) -> Marks:
    return np.frombuffer(db.execute("SELECT marks FROM registers WHERE cohort = ?", (cohort,)).fetchone()[0], "<u8")


def _numbering(stored: bytes, length: int) -> Ints:
    """Nothing is stored while the rows are in the order of their numbers."""
    return np.frombuffer(stored, "<u4") if stored else np.arange(length, dtype=np.uint32)


def _match(earlier: Marks, present: Marks) -> Ints:
    """The place of each present mark among the earlier ones, or -1. Equal rows are matched in their order."""
    earlier_order, present_order = np.argsort(earlier, kind="stable"), np.argsort(present, kind="stable")
    known, sought = earlier[earlier_order], present[present_order]
    place = np.searchsorted(known, sought) + np.arange(len(sought)) - np.searchsorted(sought, sought)
    is_known = place < np.searchsorted(known, sought, side="right")
    numbers = np.full(len(present), -1)
    numbers[present_order[is_known]] = earlier_order[place[is_known]]
    return numbers


def _pair_in_order(numbers: Ints, last_seen: Ints, known: int) -> None:
    """Without keys, take unknown rows for corrections of those that vanished, and only the rest for new people.

    This errs towards finding two releases alike, and so towards a hold.
    """
    is_free = np.ones(known, bool)
    is_free[numbers[numbers >= 0]] = False
    vanished = last_seen[is_free[last_seen]]
    is_free[vanished] = False
    free = np.concatenate([vanished, np.flatnonzero(is_free)])
    unknown = np.flatnonzero(numbers < 0)[: len(free)]
    numbers[unknown] = free[: len(unknown)]
