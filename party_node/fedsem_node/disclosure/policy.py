"""The way in, for a running node and for its custodian's commands."""

import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from fedsem_base.errors import RefusedError
from fedsem_node.disclosure import gaps, holds, studies
from fedsem_node.disclosure.application import Application
from fedsem_node.disclosure.holds import Answer, Hold
from fedsem_node.disclosure.register import Population, cohort_name, forget_absent
from fedsem_node.disclosure.review import JobReview
from fedsem_node.disclosure.rulings import Ruling, Rulings
from fedsem_node.disclosure.scopes import digest_of
from fedsem_node.disclosure.store import Store
from fedsem_node.disclosure.studies import StudyRecord
from fedsem_protocol.node.custody import Dataset
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.transport import StudyNews, StudySync

_DAY_SECONDS = 24 * 3600
_SEARCH_TIME = timedelta(minutes=1)
"""An older hold that lacks its cost is unlikely to get it in the next seconds."""
_POLL_SECONDS = 0.05
_GAP_STEP = 10**9
"""A ledger that has gone on after a gap counts as newer than any copy from before it."""

HoldListener = Callable[["Policy", Hold], object]


class Policy:
    """Safe to share between threads, and to open in several processes. `path` is created if it does not exist."""

    def __init__(self, path: Path, on_hold: HoldListener = lambda policy, hold: None) -> None:
        """`on_hold` is told of each hold that an attempt begins to wait for, and again if its cost is added later."""
        self._store = Store(path)
        self._on_hold = on_hold

    def count_job(self, job: Job, jobs_per_day: int) -> None:
        """Count the job among its researcher's of the last 24 hours, or refuse it. Its attempts count as one."""
        row = (digest_of(job.id, job.researcher, job.model, job.agreement, job.analysis), job.researcher, time.time())
        with self._store.transaction() as db:
            db.execute("DELETE FROM jobs WHERE time <= ?", (time.time() - _DAY_SECONDS,))
            is_new = db.execute("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?)", row).rowcount
            (count,) = db.execute("SELECT count(*) FROM jobs WHERE researcher = ?", (job.researcher,)).fetchone()
            if is_new and count > jobs_per_day:
                raise RefusedError("daily-limit", f"{job.researcher!r} has had {jobs_per_day} jobs in 24 hours.")

    def review(
        self,
        application: Application,
        cancelled: threading.Event,
        on_held: Callable[[Sequence[str]], object] = lambda rules: None,
        on_cleared: Callable[[Sequence[Ruling]], object] = lambda rulings: None,
    ) -> JobReview:
        """Begin an attempt. Setting `cancelled` ends a wait for the custodian, and leaves the hold as it is."""
        rulings = Rulings(self._store, application, cancelled, partial(self._on_hold, self))
        return JobReview(self._store, application, rulings, on_held, on_cleared)

    def mark(self) -> tuple[str, int]:
        """Give this ledger's id, which is safe to log, and a count that rises with each change in what has left."""
        with self._store.reading() as db:
            (count,) = db.execute("SELECT coalesce(sum(serial), 0) FROM cohorts").fetchone()
            return self._store.vault.digest("mark")[:16].hex(), count + _GAP_STEP * gaps.count(db)

    def note_forgotten_releases(self) -> None:
        """From now on, suppose that any rows may have left before."""
        with self._store.transaction(durable=True) as db:
            gaps.record(db)

    def waiting(self) -> list[Hold]:
        """The holds that need a decision, oldest first."""
        with self._store.reading() as db:
            return holds.waiting(db)

    def show_waiting(self, patience: float) -> list[Hold]:
        """Give the waiting holds for the custodian to read, after up to `patience` seconds for any missing cost."""
        deadline = time.monotonic() + patience
        recent = datetime.now(UTC) - _SEARCH_TIME
        while time.monotonic() < deadline and any(
            each.request.lacks_cost and each.created > recent for each in self.waiting()
        ):
            time.sleep(_POLL_SECONDS)
        waiting = self.waiting()
        if not any(hold.request.is_cost_unseen for hold in waiting):
            return waiting
        with self._store.transaction(durable=True) as db:
            return [holds.show(db, hold) for hold in holds.waiting(db)]

    def decide(self, hold: int, answer: Answer, *, for_good: bool = False, note: str = "") -> Hold:
        """The researcher is shown the note of a rejection."""
        return self.decide_all([(hold, answer)], for_good=for_good, note=note)[0]

    def decide_all(
        self, answers: Sequence[tuple[int, Answer]], *, for_good: bool = False, note: str = ""
    ) -> list[Hold]:
        """If any of the holds cannot be decided, none is."""
        with self._store.transaction(durable=True) as db:
            return [holds.decide(db, hold, answer, for_good, note) for hold, answer in answers]

    def standing(self) -> list[Hold]:
        """The holds that were decided for good."""
        with self._store.reading() as db:
            return holds.standing(db)

    def revoke(self, hold: int) -> Hold:
        """Take back a decision for good, so that the next such job is held again."""
        with self._store.transaction(durable=True) as db:
            return holds.revoke(db, hold)

    def studies(self) -> list[StudyRecord]:
        """Every study that the node was asked to join, oldest first."""
        with self._store.transaction() as db:
            studies.end_overdue(db)
            return studies.records(db)

    def end_study(self, study: str) -> None:
        """The node refuses it from now on, and tells the coordinator to delete its release."""
        if not any(each.terms.id == study and each.state != "ended" for each in self.studies()):
            raise RefusedError("unknown-study", f"No study {study} is open here. List them with `fedsem node studies`.")
        with self._store.transaction(durable=True) as db:
            studies.end(db, study, is_told=False)
        self._store.purge()

    def sync_studies(self, ask: Callable[[StudySync], StudyNews], has_gap: bool = False) -> list[str]:
        """Exchange news with the coordinator, if there is anything to ask about. Return the studies it has ended."""
        with self._store.transaction() as db:
            studies.end_overdue(db)
            asked = studies.to_sync(db, wants_others=has_gap or gaps.count(db) > 0)
        if not (asked.open or asked.held or asked.wants_others):
            return []
        news = ask(asked)
        with self._store.transaction() as db:
            studies.learn(db, asked, news)
        return [study for study in asked.open if study in news.ended and study not in asked.ended]

    def erase_absent(self, dataset: str, data: Dataset) -> int:
        """Forget who the people were that the dataset no longer has, and count them. Their memberships remain."""
        secret = self._store.vault.secret
        with self._store.transaction(durable=True) as db:
            count = forget_absent(db, secret, Population(cohort_name(db, secret, dataset, data), dataset, "row", data))
        self._store.purge()
        return count

    def close(self) -> None:
        self._store.close()
