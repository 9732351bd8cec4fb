"""What the ledger does about the releases that it has forgotten, once the custodian has accepted a gap."""

import sqlite3
import time
from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_node.disclosure import fingerprints
from fedsem_node.disclosure.findings import Concern
from fedsem_node.disclosure.proposal import Proposal

_ROOM = 2.5
"""So many times the fewest in a difference are left out on average, as their number is a matter of chance."""
_DETAIL = (
    "The node has forgotten some releases, and may have released nearly these rows before. "
    "Subtracting the results could show the values of a single person."
)


def record(db: sqlite3.Connection) -> None:
    db.execute("INSERT INTO gaps VALUES (?)", (time.time(),))
    db.execute("DELETE FROM doubted")


def count(db: sqlite3.Connection) -> int:
    return db.execute("SELECT count(*) FROM gaps").fetchone()[0]


def doubted_units(db: sqlite3.Connection, cohort: str, known: int) -> int:
    """A forgotten release may have had any unit that the cohort has when it is first screened after the gap."""
    if not count(db):
        return 0
    db.execute("INSERT OR IGNORE INTO doubted VALUES (?, ?)", (cohort, known))
    return db.execute("SELECT units FROM doubted WHERE cohort = ?", (cohort,)).fetchone()[0]


def forgotten_releases(proposal: Proposal) -> Iterator[Concern]:
    """A set must have enough newcomers, or lack a secret sample of its people, to differ from any forgotten one.

    The sample is everyone whose lot is under a limit. So it is the same each time, and repeating a job shows no more.
    """
    if not proposal.doubted_units or proposal.is_repeat:
        return
    samples = [proposal.cohort.all_rows[:0]]
    for stratum in proposal.sound:
        units, fewest = proposal.numbers[stratum.rows], proposal.rules.fewest_in_difference(stratum.width)
        if np.count_nonzero(units >= proposal.doubted_units) < fewest:
            wanted = _ROOM * fewest
            samples.append(stratum.rows[_lots(proposal, units) < wanted / (len(units) + wanted)])
    if len(rows := np.unique(np.concatenate(samples))):
        yield Concern(proposal.finding("differencing", "forgotten releases", rows, _DETAIL), rows)


def _lots(proposal: Proposal, units: Ints) -> Floats:
    """Give each unit a secret number from 0 to 1."""
    padded = np.column_stack([units, np.zeros_like(units)]).astype(np.uint64)
    return fingerprints.of_keys(padded, proposal.vault.digest("gap")).astype(float) / 2.0**64
