"""The node's own hash-chained log, in SQLite, shared by the running node and the custodian's commands."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from estimation.errors import ConfigError
from protocol.audit import Entry, Event, Heading, export_lines, extend, key_event
from protocol.identity import Identity

FORMAT = 1

_LOCK_SECONDS = 60
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (number INTEGER PRIMARY KEY, entry BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS signers (name TEXT PRIMARY KEY, key BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS attempts (job TEXT, number INTEGER, PRIMARY KEY (job, number)) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_decode = msgspec.json.Decoder(Entry).decode


class Log:
    """Safe to share between threads."""

    def __init__(self, path: Path, owner: Identity) -> None:
        self._path = path
        self._owner = owner
        self._lock = threading.Lock()
        self.failure: ConfigError | None = None
        """Set once the log could not be used. A node that cannot log can send nothing, not even a refusal."""
        with self._explained():
            if not path.exists():
                path.touch(0o600)
            self._db = sqlite3.connect(path, _LOCK_SECONDS, isolation_level=None, check_same_thread=False)
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise ConfigError(
                    "newer-format", f"{path} has format {found}, but this fedsem reads format {FORMAT}. Upgrade fedsem."
                )
            if not found:
                self._db.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)

    def append(self, events: Sequence[Event], signers: Mapping[str, bytes] | None = None) -> None:
        """On disk when it returns. The keys of the owner and of `signers` are logged first, if they are news."""
        with self._transaction("FULL") as db:
            keys = {self._owner.name: self._owner.public, **(signers or {})}
            news = [key_event(name, key) for name, key in keys.items() if _note_signer(db, name, key)]
            last = db.execute("SELECT entry FROM entries ORDER BY number DESC LIMIT 1").fetchone()
            entries = extend(self._owner, last and _decode(last[0]), [*news, *events])
            db.executemany("INSERT INTO entries VALUES (?, ?)", [(e.index, msgspec.json.encode(e)) for e in entries])

    def claim(self, job: str, attempt: int) -> bool:
        """True only the first time for an attempt. The claim reaches the disk with the next `append`."""
        with self._transaction("NORMAL") as db:
            return db.execute("INSERT OR IGNORE INTO attempts VALUES (?, ?)", (job, attempt)).rowcount == 1

    def entries(self) -> Iterator[Entry]:
        with self._snapshot() as db:
            yield from _entries(db)

    def export(self) -> Iterator[bytes]:
        """The whole log, as `fedsem audit verify` reads it."""
        with self._snapshot() as db:
            (count,) = db.execute("SELECT count(*) FROM entries").fetchone()
            yield from export_lines(Heading(self._owner.name, count), _entries(db))

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self, synchronous: str) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            self._db.execute(f"PRAGMA synchronous = {synchronous}")
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield self._db

    @contextmanager
    def _snapshot(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), closing(sqlite3.connect(self._path, _LOCK_SECONDS)) as db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            self.failure = ConfigError(
                "unusable-log",
                f"The log {self._path} cannot be used: {error}. Check its permissions and the free space on its disk, "
                "or restore it from a backup.",
            )
            raise self.failure from error


def _note_signer(db: sqlite3.Connection, name: str, key: bytes) -> bool:
    upsert = "INSERT INTO signers VALUES (?, ?) ON CONFLICT DO UPDATE SET key = excluded.key WHERE key != excluded.key"
    return db.execute(upsert, (name, key)).rowcount == 1


def _entries(db: sqlite3.Connection) -> Iterator[Entry]:
    return (_decode(entry) for (entry,) in db.execute("SELECT entry FROM entries ORDER BY number"))
