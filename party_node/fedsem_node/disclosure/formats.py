"""The formats of the ledger's file. A new file goes through each in turn, as an old one does."""

import json
import secrets
import sqlite3
from pathlib import Path

import numpy as np

from fedsem_estimation.statistics.columns import Product
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_node.disclosure import ledger
from fedsem_node.disclosure.scopes import finding_scope, job_scope
from fedsem_node.disclosure.unit_sets import UnitSet
from fedsem_node.disclosure.vault import Vault
from fedsem_node.sqlite_file import Migration

FORMAT_1: Migration = (
    "CREATE TABLE secret (value BLOB NOT NULL)",
    lambda db: db.execute("INSERT INTO secret VALUES (?)", (secrets.token_bytes(32),)),
    "CREATE TABLE jobs (digest BLOB PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID",
    "CREATE INDEX jobs_by_time ON jobs (time)",
    """CREATE TABLE holds (
        id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL, request BLOB NOT NULL, state TEXT NOT NULL,
        for_good INTEGER NOT NULL DEFAULT 0, created REAL NOT NULL, expires REAL NOT NULL)""",
    "CREATE INDEX holds_by_digest ON holds (digest)",
    "CREATE INDEX holds_by_state ON holds (state, for_good)",
    """CREATE TABLE scopes (
        hold INTEGER NOT NULL REFERENCES holds, rule TEXT NOT NULL, once BLOB NOT NULL, for_good BLOB NOT NULL,
        bars INTEGER NOT NULL)""",
    "CREATE INDEX scopes_once ON scopes (once)",
    "CREATE INDEX scopes_for_good ON scopes (for_good)",
    """CREATE TABLE registers (
        source TEXT PRIMARY KEY, cohort TEXT NOT NULL, unit TEXT NOT NULL, version TEXT NOT NULL, basis BLOB NOT NULL,
        numbering BLOB NOT NULL, marks BLOB NOT NULL)""",
    """CREATE TABLE sets (
        id INTEGER PRIMARY KEY, cohort TEXT NOT NULL, digest BLOB NOT NULL, size INTEGER NOT NULL,
        parity INTEGER NOT NULL, packed BLOB NOT NULL, UNIQUE (cohort, digest))""",
    "CREATE INDEX sets_by_size ON sets (cohort, size, parity)",
    """CREATE TABLE releases (
        id INTEGER PRIMARY KEY, cohort TEXT NOT NULL, digest BLOB NOT NULL, version TEXT NOT NULL,
        variables TEXT NOT NULL, partners TEXT NOT NULL, higher_moments INTEGER NOT NULL, claim BLOB,
        cleared INTEGER NOT NULL)""",
    "CREATE INDEX releases_by_cohort ON releases (cohort)",
    "CREATE INDEX releases_by_digest ON releases (digest, claim)",
    "CREATE INDEX releases_by_claim ON releases (claim)",
    """CREATE TABLE entries (
        release INTEGER NOT NULL REFERENCES releases, rank INTEGER NOT NULL, set_id INTEGER NOT NULL REFERENCES sets,
        sketch BLOB NOT NULL, PRIMARY KEY (release, rank))""",
    "CREATE INDEX entries_by_set ON entries (set_id, release)",
)


_OLD_TABLES = ("entries", "releases", "sets", "scopes", "jobs")
_TABLES = (
    "CREATE TABLE jobs (digest BLOB PRIMARY KEY, researcher TEXT NOT NULL, time REAL NOT NULL) WITHOUT ROWID",
    "ALTER TABLE holds RENAME COLUMN digest TO agreement",
    "ALTER TABLE holds ADD note TEXT NOT NULL DEFAULT ''",
    """CREATE TABLE scopes (
        hold INTEGER NOT NULL REFERENCES holds, rule TEXT NOT NULL, digest BLOB NOT NULL, bars INTEGER NOT NULL)""",
    "CREATE INDEX scopes_by_digest ON scopes (digest)",
    # A set's `overlaps` are with each set of its cohort, up to and including itself.
    """CREATE TABLE sets (
        cohort TEXT NOT NULL, number INTEGER NOT NULL, size INTEGER NOT NULL, is_dissolved INTEGER NOT NULL,
        overlaps BLOB NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (cohort, number))""",
    "CREATE TABLE cohorts (name TEXT PRIMARY KEY, serial INTEGER NOT NULL, atoms BLOB NOT NULL)",
    """CREATE TABLE releases (
        id INTEGER PRIMARY KEY, cohort TEXT NOT NULL, digest BLOB NOT NULL, record BLOB NOT NULL,
        UNIQUE (cohort, digest))""",
    """CREATE TABLE studies (
        id TEXT PRIMARY KEY, agreement BLOB NOT NULL, dataset TEXT NOT NULL, terms BLOB NOT NULL, state TEXT NOT NULL,
        is_end_told INTEGER NOT NULL DEFAULT 0, budgets BLOB, kept BLOB, draws BLOB NOT NULL DEFAULT '{}')""",
    """CREATE TABLE fits (
        study TEXT NOT NULL REFERENCES studies, number INTEGER NOT NULL, fit BLOB NOT NULL,
        PRIMARY KEY (study, number))""",
)
_TINY = 10


def format_2(secret_file: Path) -> Migration:
    def move(db: sqlite3.Connection) -> None:
        vault = Vault(db.execute("SELECT value FROM secret").fetchone()[0])
        vault.write(secret_file)
        db.execute("UPDATE secret SET value = ?", (vault.digest("check"),))
        _move_decisions(db)
        _move_releases(db, vault)

    return (
        *(f"ALTER TABLE {table} RENAME TO old_{table}" for table in _OLD_TABLES),
        *_TABLES,
        move,
        *(f"DROP TABLE old_{table}" for table in _OLD_TABLES),
        "ALTER TABLE secret RENAME TO secret_check",
    )


FORMAT_3: Migration = (
    "CREATE TABLE gaps (accepted REAL NOT NULL)",
    "CREATE TABLE doubted (source TEXT PRIMARY KEY, cohort TEXT NOT NULL, units INTEGER NOT NULL)",
)


def _move_decisions(db: sqlite3.Connection) -> None:
    """Format 1's digests depended on a finding's wording. The stored requests have all that the new ones need."""
    found = db.execute("SELECT hold, rule, old_scopes.for_good, bars, request FROM old_scopes JOIN holds ON id = hold")
    for hold, rule, scope, bars, stored in found.fetchall():
        request = json.loads(stored)
        asked = [request[name] for name in ("dataset", "researcher", "peers", "mode", "variables", "model")]
        scope = scope if rule == "new-roster" else finding_scope(rule, *asked)
        db.execute("INSERT INTO scopes VALUES (?, ?, ?, ?)", (hold, rule, scope, bars))
        db.execute("UPDATE holds SET agreement = ? WHERE id = ?", (job_scope(request["job"], *asked), hold))


def _move_releases(db: sqlite3.Connection, vault: Vault) -> None:
    """A release that was reserved but never cleared did not leave."""
    query = "SELECT id, cohort, version, variables, partners, higher_moments FROM old_releases WHERE cleared"
    for number, cohort, version, variables, partners, higher in db.execute(query).fetchall():
        own = tuple(json.loads(variables))
        names = [name.replace("×", ":") for name in (*own, *json.loads(partners))]
        inputs = frozenset(factor for name in names for factor in name.split(":"))
        products = tuple(Product(name, name.partition(":")[::2]) for name in names if name.count(":") == 1)
        stored = db.execute(
            "SELECT size, packed, sketch FROM old_entries JOIN old_sets ON id = set_id WHERE release = ? ORDER BY rank",
            (number,),
        ).fetchall()
        sets = [(UnitSet(size, packed), sketch) for size, packed, sketch in stored if size >= _TINY]
        if tiny := [UnitSet(size, packed).units for size, packed, _ in stored if size < _TINY]:
            sets.append((UnitSet.of(np.unique(np.concatenate(tiny)), is_dissolved=True), b""))
        earlier = ledger.read(db, vault, cohort)
        family = earlier.family.extended([[each] for each, _ in sets])
        entries = tuple(ledger.Entry(family.number(each), inputs, len(names), sketch) for each, sketch in sets)
        release = ledger.Released(
            "a job from before the upgrade",
            version,
            inputs,
            frozenset(),
            own,
            DataNeeds(products) if products else None,
            entries,
            entries[0].set,
            load=higher / (sets[0][0].size * max(1, len(names))),
            is_accepted=True,
        )
        ledger.enter(db, vault, earlier, family, vault.digest("format 1", number), release)
