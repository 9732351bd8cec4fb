"""The record of which columns were released over which sets of units. Nothing is ever taken out of it."""

import io
import sqlite3
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec import Struct

from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_node.disclosure.family import Family
from fedsem_node.disclosure.unit_sets import UnitSet, narrowed
from fedsem_node.disclosure.vault import Vault


class Entry(Struct, frozen=True, array_like=True):
    """One set in one release."""

    set: int
    """Its number in the family."""
    inputs: frozenset[str]
    """The offered columns, at any holder, under the variables that were released over it."""
    width: int
    sketch: bytes = b""
    """This comes from `fingerprints.sketches` of the release's `sketched` columns."""


class Released(Struct, frozen=True):
    title: str
    version: str
    inputs: frozenset[str]
    labels: frozenset[str]
    """The offered columns under its groupings."""
    sketched: tuple[str, ...]
    derived: DataNeeds | None
    """Its needs, if any variable was more than an offered column."""
    entries: tuple[Entry, ...]
    whole: int
    """The number of the set of all its units."""
    load: float = 0
    """How many higher moments have left for each value, in the group with the fewest values."""
    is_accepted: bool = False
    """Whether the custodian let it go in spite of a finding about its sets."""


@dataclass(frozen=True, repr=False)
class History:
    """All that the ledger has on one cohort."""

    cohort: str
    serial: int
    """It goes up with every change."""
    family: Family
    releases: dict[bytes, Released]
    """By digest, oldest first."""


def serial(db: sqlite3.Connection, cohort: str) -> int:
    return db.execute("SELECT coalesce(max(serial), 0) FROM cohorts WHERE name = ?", (cohort,)).fetchone()[0]


def read(db: sqlite3.Connection, vault: Vault, cohort: str) -> History:
    query = "SELECT size, is_dissolved, overlaps, sealed FROM sets WHERE cohort = ? ORDER BY number"
    sets, lower = [], []
    for size, is_dissolved, overlaps, sealed in db.execute(query, (cohort,)):
        sets.append(UnitSet(size, vault.unseal(sealed), bool(is_dissolved)))
        lower.append(overlaps)
    overlaps = np.zeros((len(sets), len(sets)), np.int32)
    overlaps[np.tril_indices(len(sets))] = np.frombuffer(b"".join(lower), "<i4")
    found = db.execute("SELECT atoms FROM cohorts WHERE name = ?", (cohort,)).fetchone()
    stored = np.load(io.BytesIO(vault.unseal(found[0]))) if found else np.zeros(0, np.int8)
    query = "SELECT coalesce(max(length(marks)), 0) / 8 FROM registers WHERE cohort = ?"
    newcomers = db.execute(query, (cohort,)).fetchone()[0] - len(stored)
    newcomers_atom = int(stored.max(initial=-1)) + 1
    atoms = np.pad(narrowed(stored, newcomers_atom), (0, newcomers), constant_values=newcomers_atom)
    family = Family(tuple(sets), np.maximum(overlaps, overlaps.T), atoms)
    return History(cohort, serial(db, cohort), family, releases(db, cohort))


def releases(db: sqlite3.Connection, cohort: str) -> dict[bytes, Released]:
    found = db.execute("SELECT digest, record FROM releases WHERE cohort = ? ORDER BY id", (cohort,))
    return {digest: msgspec.msgpack.decode(record, type=Released) for digest, record in found}


def enter(
    db: sqlite3.Connection, vault: Vault, history: History, family: Family, digest: bytes, release: Released
) -> None:
    """`history` must be up to date, and `family` must extend its own."""
    cohort, new = history.cohort, range(len(history.family.sets), len(family.sets))
    for number in new:
        units, overlaps = family.sets[number], family.overlaps[number, : number + 1].astype("<i4").tobytes()
        row = (cohort, number, units.size, units.is_dissolved, overlaps, vault.seal(units.packed))
        db.execute("INSERT INTO sets VALUES (?, ?, ?, ?, ?, ?)", row)
    if new:
        saved = io.BytesIO()
        np.save(saved, family.atoms)
        atoms = vault.seal(saved.getvalue())
        db.execute("INSERT OR REPLACE INTO cohorts VALUES (?, ?, ?)", (cohort, history.serial, atoms))
    if history.releases.get(digest) != release:
        update(db, cohort, digest, release)


def update(db: sqlite3.Connection, cohort: str, digest: bytes, release: Released) -> None:
    db.execute(
        """INSERT INTO releases VALUES (NULL, ?, ?, ?)
        ON CONFLICT (cohort, digest) DO UPDATE SET record = excluded.record""",
        (cohort, digest, msgspec.msgpack.encode(release)),
    )
    db.execute("UPDATE cohorts SET serial = serial + 1 WHERE name = ?", (cohort,))
