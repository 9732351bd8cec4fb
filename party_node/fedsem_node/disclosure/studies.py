"""The studies that a node has been asked to join: their state, their rows, their budgets and their fits."""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import structs

from fedsem_base.errors import FederationError, RefusedError
from fedsem_estimation.limits import MAX_BOOTSTRAP
from fedsem_node.disclosure import holds, ledger
from fedsem_node.disclosure.budgets import Budget
from fedsem_node.disclosure.higher_moments import carried
from fedsem_node.disclosure.vault import Vault
from fedsem_protocol.wire.job import Job, StudyTerms
from fedsem_protocol.wire.transport import StudyFit, StudyNews, StudySync

_MOST_IN_SYNC = 10_000


@dataclass(frozen=True)
class StudyRecord:
    terms: StudyTerms
    dataset: str
    state: Literal["requested", "open", "ended"]
    fits: tuple[StudyFit, ...]
    """The coordinator reports these, since most fits never reach a node."""


def request(db: sqlite3.Connection, job: Job, dataset: str) -> None:
    assert job.study
    row = (job.study.id, job.agreement, dataset, msgspec.json.encode(job.study))
    db.execute(
        "INSERT OR IGNORE INTO studies (id, agreement, dataset, terms, state) VALUES (?, ?, ?, ?, 'requested')", row
    )
    if db.execute("SELECT agreement FROM studies WHERE id = ?", row[:1]).fetchone()[0] != job.agreement:
        raise FederationError("protocol-violation", "The coordinator opened a study again, on other terms.")


def require_not_ended(db: sqlite3.Connection, study: str) -> None:
    if db.execute("SELECT 1 FROM studies WHERE id = ? AND state = 'ended'", (study,)).fetchone():
        raise RefusedError("study-ended", f"The study {study} has ended.")


def begin(db: sqlite3.Connection, study: str, budgets: Sequence[Budget]) -> None:
    require_not_ended(db, study)
    db.execute("UPDATE studies SET state = 'open', budgets = ? WHERE id = ?", (msgspec.json.encode(budgets), study))


def keep(db: sqlite3.Connection, vault: Vault, study: str, rows: bytes) -> None:
    db.execute("UPDATE studies SET kept = ? WHERE id = ? AND state = 'open'", (vault.seal(rows), study))


def kept(db: sqlite3.Connection, vault: Vault, job: Job) -> bytes:
    assert job.study
    require_not_ended(db, job.study.id)
    found = db.execute(
        "SELECT agreement, kept FROM studies WHERE id = ? AND state = 'open'", (job.study.id,)
    ).fetchone()
    if found is None or not found[0]:
        raise RefusedError("unknown-study", f"The node has no record of the rows of study {job.study.id}.")
    if found[0] != job.agreement or found[1] is None:
        raise RefusedError("outside-study", "The fit does not match the study as it was agreed.")
    return vault.unseal(found[1])


def spend(db: sqlite3.Connection, vault: Vault, job: Job, numbers: int, so_far: int) -> None:
    """Charge a fit's higher moments to its study's release, and an ordinal fit's tables with them."""
    assert job.study
    assert job.analysis
    require_not_ended(db, job.study.id)
    (stored,) = db.execute("SELECT budgets FROM studies WHERE id = ?", (job.study.id,)).fetchone()
    budgets = []
    for budget in msgspec.json.decode(stored, type=list[Budget]):
        history = ledger.read(db, vault, budget.cohort)
        after, of_tables = budget.with_tables(job.analysis, job.needs) if job.analysis.ordered else (budget, 0)
        own, load = history.releases[budget.release], budget.load(numbers, job.analysis) + of_tables
        spent = carried(list(history.releases.values()), history.family.overlaps, own.whole, own.inputs)
        if (load and spent + load > budget.limit) or so_far + numbers > (budget.most_at_once or so_far + numbers):
            raise RefusedError("budget-spent", "The fit needs more higher moments than the study has left.")
        ledger.update(db, budget.cohort, budget.release, structs.replace(own, load=own.load + load))
        budgets.append(after)
    db.execute("UPDATE studies SET budgets = ? WHERE id = ?", (msgspec.json.encode(budgets), job.study.id))


def spend_draws(db: sqlite3.Connection, job: Job) -> None:
    """Count a fit's bootstrap draws. A seed gives the same ones each time, so only new ones count."""
    if job.study and job.analysis and (asked := job.analysis.bootstrap):
        (stored,) = db.execute("SELECT draws FROM studies WHERE id = ?", (job.study.id,)).fetchone()
        draws = msgspec.json.decode(stored, type=dict[int, int])
        draws[asked.seed] = max(asked.draws, draws.get(asked.seed, 0))
        if sum(draws.values()) > MAX_BOOTSTRAP:
            raise RefusedError("draws-spent", f"The study would have more than {MAX_BOOTSTRAP:,} bootstrap draws.")
        db.execute("UPDATE studies SET draws = ? WHERE id = ?", (msgspec.json.encode(draws), job.study.id))


def end(db: sqlite3.Connection, study: str, is_told: bool) -> None:
    """`is_told` says whether the coordinator knows."""
    query = "UPDATE studies SET state = 'ended', kept = NULL, is_end_told = max(is_end_told, ?) WHERE id = ?"
    db.execute(query, (is_told, study))
    for (agreement,) in db.execute("SELECT agreement FROM studies WHERE id = ?", (study,)).fetchall():
        holds.withdraw(db, agreement)


def records(db: sqlite3.Connection) -> list[StudyRecord]:
    found = []
    for study, terms, dataset, state in db.execute("SELECT id, terms, dataset, state FROM studies ORDER BY rowid"):
        stored = db.execute("SELECT fit FROM fits WHERE study = ? ORDER BY number", (study,))
        fits = tuple(msgspec.json.decode(fit, type=StudyFit) for (fit,) in stored)
        found.append(StudyRecord(msgspec.json.decode(terms, type=StudyTerms), dataset, state, fits))
    return found


def end_overdue(db: sqlite3.Connection) -> None:
    for study, terms in db.execute("SELECT id, terms FROM studies WHERE state != 'ended'").fetchall():
        if holds.end_of(msgspec.json.decode(terms, type=StudyTerms)) < time.time():
            end(db, study, is_told=False)


def to_sync(db: sqlite3.Connection, wants_others: bool) -> StudySync:
    query = "SELECT id, state, (SELECT count(*) FROM fits WHERE study = id) FROM studies WHERE NOT is_end_told LIMIT ?"
    found = db.execute(query, (_MOST_IN_SYNC,)).fetchall()
    ended = tuple(study for study, state, _ in found if state == "ended")
    held = tuple(hold.request.job for hold in holds.waiting(db) if not hold.request.study)
    return StudySync({study: fits for study, _, fits in found}, ended, held[:_MOST_IN_SYNC], wants_others)


def learn(db: sqlite3.Connection, asked: StudySync, news: StudyNews) -> None:
    """A study is asked about until the coordinator has confirmed its end, and has no further fits to report."""
    holds.withdraw_jobs(db, news.over)
    for other in news.others if asked.wants_others else ():
        # With no agreement and no rows, it can be watched and ended, and nothing more leaves for it.
        terms = msgspec.convert(other.terms, StudyTerms)
        query = "INSERT OR IGNORE INTO studies (id, agreement, dataset, terms, state) VALUES (?, x'', ?, ?, 'open')"
        db.execute(query, (terms.id, other.dataset, msgspec.json.encode(terms)))
    for study, known in asked.open.items():
        fits = news.fits.get(study, ())
        rows = [(study, number, msgspec.json.encode(fit)) for number, fit in enumerate(fits, known)]
        db.executemany("INSERT OR IGNORE INTO fits VALUES (?, ?, ?)", rows)
        if study in news.ended or study in asked.ended:
            end(db, study, is_told=not fits)
