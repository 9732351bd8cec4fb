"""What the ledger does about the releases that it has forgotten, once the custodian has accepted a gap.

Those may have had any sets of the people who were there before. So every combination of new sets must cover people
whom no forgotten set can cancel: enough newcomers, or else a secret sample that was drawn since.
"""

import sqlite3
import time
from collections.abc import Iterator

import numpy as np

from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics import patterns
from fedsem_node.disclosure import fingerprints
from fedsem_node.disclosure.family import Regression
from fedsem_node.disclosure.findings import Concern, Dilution
from fedsem_node.disclosure.proposal import Doubt, Proposal
from fedsem_node.disclosure.register import Population
from fedsem_node.disclosure.unit_sets import weighted_overlaps

_ROOM = 3
"""So many times the fewest in a difference are left out on average, as their number is a matter of chance."""
_MOST_FOR_REUSE = 4
"""An earlier release serves again if it lacks at most this many times the people that a new sample would."""
_DETAIL = (
    "The node has forgotten some releases, and may have released nearly these rows before. "
    "Subtracting the results could show the values of a single person."
)


def record(db: sqlite3.Connection) -> None:
    db.execute("INSERT INTO gaps VALUES (?)", (time.time(),))
    db.execute("DELETE FROM doubted")


def count(db: sqlite3.Connection) -> int:
    return db.execute("SELECT count(*) FROM gaps").fetchone()[0]


def doubt(db: sqlite3.Connection, cohort: Population, known: int) -> Doubt | None:
    """A forgotten release may have had any unit that a source has when it is first screened after the gap."""
    if not (latest := db.execute("SELECT accepted FROM gaps ORDER BY rowid DESC").fetchone()):
        return None
    db.execute("INSERT OR IGNORE INTO doubted VALUES (?, ?, ?)", (cohort.source, cohort.name, known))
    (units,) = db.execute("SELECT max(units) FROM doubted WHERE cohort = ?", (cohort.name,)).fetchone()
    return Doubt(units, latest[0])


def forgotten_releases(proposal: Proposal) -> Iterator[Concern]:
    if not proposal.doubt or not proposal.sound or proposal.is_repeat or _newcomers_suffice(proposal, proposal.doubt):
        return
    lots, samples = _lots(proposal, proposal.doubt), []
    for rows, fewest in _cells(proposal):
        samples.append(rows[_sample(lots[rows], _ROOM * fewest)])
    if len(rows := np.sort(np.concatenate(samples))):
        finding = proposal.finding("differencing", "forgotten releases", proposal.cohort.all_rows, _DETAIL)
        rows = next(_left_out_before(proposal, _MOST_FOR_REUSE * len(rows)), rows)
        # With a dilution, protection also tries earlier releases that lack more rows, as trimmed clusters do.
        yield Concern(finding, rows, [Dilution(rows, 0, len(rows))])


def _left_out_before(proposal: Proposal, most: int) -> Iterator[Ints]:
    """Find the few rows without which this may repeat an earlier release. A repeat needs no new sample."""
    family, cohort = proposal.family, proposal.cohort
    for release in reversed(proposal.earlier):
        earlier = family.sets[release.whole]
        is_within = family.overlaps[proposal.whole, release.whole] == earlier.size
        is_alike = proposal.inputs <= release.inputs and release.version == cohort.population.data.version
        if is_within and is_alike and 0 < len(cohort.all_rows) - earlier.size <= most:
            yield cohort.all_rows[~earlier.contains(proposal.numbers[cohort.all_rows])]


def _newcomers_suffice(proposal: Proposal, doubt: Doubt) -> bool:
    """Say whether each combination of the sets that have newcomers covers enough of them, unless it is empty."""
    family, fewest = proposal.family, proposal.rules.fewest_in_difference(max(each.width for each in proposal.sound))
    if any(np.count_nonzero(proposal.numbers[each.rows] >= doubt.units) < fewest for each in proposal.sound):
        return False
    entries = [*proposal.entries.values(), *(entry for release in proposal.earlier for entry in release.entries)]
    sets = [number for number in {entry.set for entry in entries} if family.sets[number].units[-1] >= doubt.units]
    newcomers = np.arange(doubt.units, len(family.atoms))
    among = weighted_overlaps([family.sets[number] for number in sets], newcomers, np.ones_like(newcomers))
    own, whole = (np.linalg.matrix_rank(each, hermitian=True) for each in (among, family.overlaps[np.ix_(sets, sets)]))
    return own == whole and not len(Regression(family, sets, fewest, newcomers).suspects)


def _cells(proposal: Proposal) -> Iterator[tuple[Ints, int]]:
    """Cross the groupings, since their sets can be subtracted. Give each cell's rows and fewest in a difference."""
    rows, size = np.flatnonzero(proposal.marked(proposal.sound)), len(proposal.cohort.table)
    strata, widths = np.zeros((len(proposal.cohort.partitions), size), np.int32), np.zeros(size, np.int32)
    for codes, partition in zip(strata, proposal.cohort.partitions, strict=True):
        for number, stratum in enumerate(partition):
            codes[stratum.rows], widths[stratum.rows] = number, stratum.width
    cells, cell = np.unique(strata[:, rows], axis=1, return_inverse=True)
    for places in patterns.runs(cell.ravel(), cells.shape[1]):
        yield rows[places], proposal.rules.fewest_in_difference(int(widths[rows[places]].max()))


def _lots(proposal: Proposal, doubt: Doubt) -> Floats:
    """Give each row a secret number from 0 to 1, from the lower of two draws.

    One lasts until the next gap, so averaging releases does not remove it. The other is this release's own, so
    subtracting two releases does not remove it.
    """
    padded = np.column_stack([proposal.numbers, np.zeros_like(proposal.numbers)]).astype(np.uint64)
    lasting, own = (
        fingerprints.of_keys(padded, proposal.vault.digest("gap", doubt.since, release)) / 2.0**64
        for release in (None, len(proposal.history.releases))
    )
    return np.subtract(1, (1 - np.minimum(lasting, own)) ** 2)


def _sample(lots: Floats, wanted: int) -> Ints:
    """Take about `wanted` of the lowest lots, in such a way that none of the rest would be taken next time."""
    order = np.argsort(lots)
    is_kept = lots[order] >= wanted / (len(lots) - np.arange(len(lots)) + wanted)
    return order[: np.append(is_kept, True).argmax()]
