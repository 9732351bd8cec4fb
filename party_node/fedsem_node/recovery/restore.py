"""Restoring a backup takes from it only what the node has lost. It never goes back on what the node still knows."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from fedsem_base.errors import ConfigError, FedsemError
from fedsem_base.files import keep_owner, make_private_folder, write_private
from fedsem_node.audit.log import Log
from fedsem_node.disclosure import Policy
from fedsem_node.home import NodeHome
from fedsem_node.records import open_records
from fedsem_node.recovery.backup import snapshot, unpack
from fedsem_node.recovery.continuity import LEDGER_MARK
from fedsem_node.setup.config import read_document
from fedsem_node.setup.credentials import Credentials, load_credentials
from fedsem_protocol.audit.chain import KEY, Event
from fedsem_protocol.audit.verification import verify

_RESTRICTIONS = ("rejected", "withdrawn", "study-ended", "erased")
"""An older ledger would undo these actions of the custodian's."""


@dataclass(frozen=True)
class Restored:
    made: str
    """When the backup was made."""
    files: list[Path]
    set_aside: Path | None
    """The folder that now has what those files replaced."""


def restore(home: NodeHome, backup: Path) -> Restored:
    make_private_folder(home.state)
    with home.exclusive(), tempfile.TemporaryDirectory(dir=home.state) as staging:
        saved = NodeHome(Path(staging, "saved"))
        made = unpack(backup, saved).made
        credentials = load_credentials(saved)
        lost = [*_lost_setup(home, saved), *_lost_records(home, saved, NodeHome(Path(staging, "trial")))]
        if credentials.enrolled and home.log in lost:
            with open_records(saved) as records:
                records.continuity.open_gap("restored")
        aside = _set_aside(home, lost)
        for path in lost:
            write_private(path, (saved.folder / path.relative_to(home.folder)).read_bytes())
        if credentials.enrolled and lost:
            _note_restoring(home, made, lost)
    return Restored(made, lost, aside)


def accept_gap(home: NodeHome, is_backup_current: bool = False) -> Path | None:
    """Go on without what is lost. A ledger without its secret is of no use: return where it has been set aside."""
    home.require()
    aside = None
    if home.ledger.exists() != home.ledger_secret.exists() and not _mark(home):
        with home.exclusive():
            aside = _set_aside(home, [home.ledger, home.ledger_secret])
    with open_records(home) as records:
        if aside:
            records.continuity.open_gap("ledger")
        records.continuity.accept(is_backup_current)
    return aside


def _lost_setup(home: NodeHome, saved: NodeHome) -> Iterator[Path]:
    """An old configuration may offer what has since been withdrawn, so it replaces only one that cannot be read."""
    theirs, ours = load_credentials(saved), _credentials(home)
    if ours and ours.salt != theirs.salt:
        raise ConfigError("other-node", f"{home.folder} holds another node than the backup's. Choose another --dir.")
    with closing(Log(saved.log, theirs.identity)) as log:
        old_keys = {entry.detail["key"] for entry in log.entries() if entry.kind == KEY} - {
            theirs.identity.public.hex()
        }
    if not ours or ours.identity.public.hex() in old_keys or (theirs.enrolled and not ours.enrolled):
        yield home.credentials
    try:
        read_document(home.config)
    except ConfigError:
        yield home.config


def _lost_records(home: NodeHome, saved: NodeHome, trial: NodeHome) -> Iterator[Path]:
    """The log comes first, so that a restore that is cut short leaves a ledger that is known to be in doubt."""
    logged_ledger = _ledger_in_whole_log(home, saved)
    if logged_ledger is None:
        yield home.log
    theirs, ours = _mark(saved), _mark(home)
    if not theirs:
        raise ConfigError("bad-backup", "The ledger in the backup is damaged. Use another backup.")
    if not ours and _count_under_saved_secret(home, saved, trial) >= theirs[1]:
        yield home.ledger_secret
    elif not ours or (ours[1] < theirs[1] if ours[0] == theirs[0] else ours[0] != logged_ledger):
        yield from (home.ledger, home.ledger_secret)


def _ledger_in_whole_log(home: NodeHome, saved: NodeHome) -> str | None:
    """Return the id of the ledger that the node's log knows, or None unless that log has all of the backup's."""
    identity = load_credentials(saved).identity
    with closing(Log(saved.log, identity)) as log:
        last = next(log.entries(newest_first=True), None)
    if home.log.exists():
        with suppress(FedsemError), closing(Log(home.log, identity)) as log:
            verify(identity.name, log.entries())
            if last is None or any(entry == last for entry in log.entries(newest_first=True)):
                mark = log.latest(LEDGER_MARK)
                return str(mark.detail["ledger"]) if mark else ""
    return None


def _count_under_saved_secret(home: NodeHome, saved: NodeHome, trial: NodeHome) -> int:
    """Try a copy of the node's ledger with the backup's secret. Return -1 if that does not open it."""
    make_private_folder(trial.state)
    shutil.copy(saved.ledger_secret, trial.ledger_secret)
    if home.ledger.exists():
        with suppress(sqlite3.DatabaseError):
            snapshot(home.ledger, trial.ledger)
    return mark[1] if (mark := _mark(trial)) else -1


def _mark(home: NodeHome) -> tuple[str, int] | None:
    """There is none if the ledger is missing, damaged or without its secret."""
    if home.ledger.exists():
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(home.ledger)) as db:
            if db.execute("PRAGMA quick_check").fetchone() == ("ok",):
                try:
                    with closing(Policy(home.ledger)) as policy:
                        return policy.mark()
                except ConfigError as error:
                    if error.code != "unusable-ledger":
                        raise
    return None


def _credentials(home: NodeHome) -> Credentials | None:
    try:
        return load_credentials(home)
    except ConfigError as error:
        if error.code not in ("no-node", "unusable-credentials"):
            raise
    return None


def _set_aside(home: NodeHome, paths: list[Path]) -> Path | None:
    """A database's journal files go with it, or they would be applied to the one that takes its place."""
    found = [each for path in paths for end in ("", "-wal", "-shm") if (each := Path(f"{path}{end}")).exists()]
    if not found:
        return None
    folder = Path(tempfile.mkdtemp(prefix="replaced-", dir=home.state))
    keep_owner(folder, like=home.state)
    for path in found:
        path.rename(folder / path.name)
    return folder


def _note_restoring(home: NodeHome, made: str, restored: list[Path]) -> None:
    with open_records(home) as records:
        records.log.append(
            [Event("restored", records.node, detail={"made": made, "files": [p.name for p in restored]})]
        )
        undone = (entry for entry in records.log.entries() if entry.time > made and entry.kind in _RESTRICTIONS)
        if home.ledger in restored and any(undone):
            records.continuity.open_gap("restored")
