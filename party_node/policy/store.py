"""The SQLite file that the node and `fedsem node review` share."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from estimation.errors import ConfigError

FORMAT = 1

_LOCK_SECONDS = 600
_SCHEMA = (
    "CREATE TABLE secret (value BLOB NOT NULL)",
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
        cohort TEXT PRIMARY KEY, version TEXT NOT NULL, basis BLOB NOT NULL, numbering BLOB NOT NULL,
        marks BLOB NOT NULL)""",
    """CREATE TABLE sets (
        id INTEGER PRIMARY KEY, cohort TEXT NOT NULL, digest BLOB NOT NULL, size INTEGER NOT NULL,
        parity INTEGER NOT NULL, packed BLOB NOT NULL, UNIQUE (cohort, digest))""",
    "CREATE INDEX sets_by_size ON sets (cohort, size, parity)",
    # A release has a claim for as long as its job runs, and is cleared before any of it leaves.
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


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._explained():
            # SQLite gives its journal files the mode of this one. Closing a descriptor of an existing database would
            # drop the locks that this process holds on it.
            if not path.exists():
                path.touch(0o600)
            self._db = sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA journal_mode = WAL")
        with self.transaction(durable=True) as db:
            self._stamp(db)
            self.secret: bytes = db.execute("SELECT value FROM secret").fetchone()[0]

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Excludes every other thread and process. A `durable` one is on disk when it ends, as are all before it."""
        with self._lock, self._explained():
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield self._db

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Does not wait for another process's transaction."""
        with self._lock, self._explained():
            yield self._db

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _stamp(self, db: sqlite3.Connection) -> None:
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise ConfigError(
                "newer-format",
                f"The ledger {self._path} has format {found}, but this fedsem reads format {FORMAT}. Upgrade fedsem.",
            )
        if not found:
            for statement in _SCHEMA:
                db.execute(statement)
            db.execute("INSERT INTO secret VALUES (?)", (secrets.token_bytes(32),))
            db.execute(f"PRAGMA user_version = {FORMAT}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(
                "unusable-ledger",
                f"The ledger {self._path} cannot be used: {error}. Check its permissions and the free space on its "
                "disk, or restore it from a backup.",
            ) from error
