"""The node's way in: a `Policy` for as long as it runs, and a `Case` for each attempt at a job."""

import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from estimation.errors import RefusedError
from party_node.policy import holds
from party_node.policy.holds import Hold
from party_node.policy.settings import Rules
from party_node.policy.store import Store
from protocol.custody import Dataset, Finding, Release
from protocol.job import Job

_DAY_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Ruling:
    """Why a finding did not stop the job, for the node's log."""

    finding: Finding
    outcome: Literal["waived", "approved", "approved-earlier"]
    hold: int | None = None


class Policy:
    """Safe to share between threads, and to open in several processes. `path` is created if it does not exist."""

    def __init__(self, path: Path, *, approve_at_once: bool = False) -> None:
        """With `approve_at_once`, as in a rehearsal, a hold is announced and then approved without a custodian."""
        self._store = Store(path)
        self._approve_at_once = approve_at_once

    def count_job(self, job: Job, jobs_per_day: int) -> None:
        """Count the job among those of the last 24 hours, or refuse it. Its attempts count as one."""
        digest = hashlib.sha256(msgspec.msgpack.encode(msgspec.structs.replace(job, attempt=0))).digest()
        with self._store.transaction() as db:
            db.execute("DELETE FROM jobs WHERE time <= ?", (time.time() - _DAY_SECONDS,))
            is_new = db.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?)", (digest, time.time())).rowcount
            if is_new and db.execute("SELECT count(*) FROM jobs").fetchone()[0] > jobs_per_day:
                raise RefusedError("daily-limit", f"The node has taken its {jobs_per_day} jobs for 24 hours.")

    def open(self, job: Job, node: str, dataset: Dataset, rules: Rules, cancelled: threading.Event) -> "Case":
        """`node` is this node's name. Setting `cancelled` ends a wait for the custodian."""
        return Case()

    def waiting(self) -> list[Hold]:
        """The holds that need a decision, oldest first."""
        with self._store.transaction() as db:
            return holds.waiting(db)

    def decide(self, hold: int, *, approve: bool, for_good: bool = False) -> Hold:
        with self._store.transaction(durable=True) as db:
            return holds.decide(db, hold, approve=approve, for_good=for_good)

    def standing(self) -> list[Hold]:
        """The holds that were decided for good."""
        with self._store.transaction() as db:
            return holds.standing(db)

    def revoke(self, hold: int) -> Hold:
        """Take back a decision for good, so that the next such job is held again."""
        with self._store.transaction(durable=True) as db:
            return holds.revoke(db, hold)

    def close(self) -> None:
        self._store.close()


class Case:
    """The `screen` and `clear` of a `protocol.custody.Custodian`. Always `close` it."""

    def screen(self, release: Release) -> list[Finding]:
        """Apply the rules and reserve the release in the ledger, in one transaction."""
        raise NotImplementedError

    def clear(self, findings: Sequence[Finding], announce: Callable[[Sequence[str]], None]) -> list[Ruling]:
        """Return once aggregates may leave, or raise `rejected`, `hold-expired` or `cancelled`."""
        raise NotImplementedError

    def close(self, *, released: bool = True) -> None:
        """End the attempt. The ledger forgets it if it was never cleared, or if surely no aggregate was `released`."""
        raise NotImplementedError
