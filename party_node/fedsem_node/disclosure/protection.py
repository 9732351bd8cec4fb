"""Finds the least that a node must leave out to clear its findings."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics.patterns import Bits
from fedsem_node.disclosure import reuse
from fedsem_node.disclosure.decoys import decoys, secret_order
from fedsem_node.disclosure.differencing import differences_in_any_columns
from fedsem_node.disclosure.findings import Concern, Dilution, Finding
from fedsem_node.disclosure.merging import SHARED_ROOM, merged_patterns, trimmed_clusters
from fedsem_node.disclosure.plans import Plan
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.rulings import Checkpoint
from fedsem_node.disclosure.screening import Screening
from fedsem_protocol.node.custody import Exposure

CHEAP = 0.1
"""Protection that costs more than this share of the cells is not recommended."""
_NEGLIGIBLE = 0.03
_DEAR = 0.15
_WORTH_OF_LASTING = 0.12
"""Few people allow few sets. So where every remedy is dear, rows that serve again may cost this much more."""
_MOST_STEPS = 25
_MOST_LASTING_STEPS = 4
"""A finding that earlier releases alone cause goes within so many steps, if at all."""

Pending = list[tuple[Proposal, Concern]]


@dataclass(frozen=True, repr=False)
class Remedy:
    step: Plan
    """What to do now. On shared rows this may be only the merge that all their holders make alike."""
    rows_lost: int
    cells_blanked: int
    cost: float
    """The share of the cells that is lost in the end."""
    is_rationed: bool
    is_merge: bool
    """Whether merging strata once is all that it takes."""


@dataclass(frozen=True)
class _Tactic:
    room: float
    """Sets are made this many times as large as they must be, to leave room for other rules and later studies."""
    removes: bool = True
    """Whether a small difference is left out where it can be, instead of being enlarged."""
    lasts: bool = False
    """Whether the rows must also serve later studies that have other columns."""


class Protector:
    def __init__(self, screening: Screening, is_approved: Callable[[Finding], bool], checkpoint: Checkpoint) -> None:
        self._screening, self._exposure, self._is_approved = screening, screening.exposure, is_approved
        self._first, self._checkpoint = screening.proposals[0], checkpoint
        self._needs, self._rules = self._first.cohort.needs, self._first.rules
        self._all = Plan(np.ones(len(self._exposure.rows), bool), self._exposure.observed, self._first.is_rationed)

    def remedy(self) -> Remedy | None:
        """Return the best way to clear the findings, if there is one. An earlier release's very rows come first."""
        found: list[tuple[bool, float, Remedy]] = []
        for start, tactic in self._tries():
            most = min((remedy.cost for *_, remedy in found), default=1) + _WORTH_OF_LASTING * tactic.lasts
            if (remedy := self._followed(start, tactic, most)) is None:
                continue
            is_fiml, is_whole = start.observed is not None, start is self._all
            is_reuse = not is_whole and not tactic.lasts and (is_fiml or remedy.step is start)
            if remedy.cost <= (self._fair_for_reuse if is_reuse else _NEGLIGIBLE):
                return remedy
            if is_fiml and is_whole and remedy.is_merge and not found:
                return remedy  # More room would only cost more.
            worth = _WORTH_OF_LASTING * (remedy.cost > _DEAR and (is_reuse or tactic.lasts))
            found.append((remedy.cost > _DEAR, remedy.cost - worth, remedy))
        return min(found, key=lambda each: each[:2])[2] if found else None

    @cached_property
    def _fair_for_reuse(self) -> float:
        """Under FIML, fresh patterns would cost nearly as much, and would cut the people up for later studies."""
        merging = self._pending(self._screening.rare_strata)
        if self._all.observed is None or not merging:
            return CHEAP
        merged = self._merged(self._all, self._exposure, merging, _Tactic(1.1))
        return max(CHEAP, 1 - merged.cells / self._all.cells + CHEAP / 2)

    def _tries(self) -> Iterator[tuple[Plan, _Tactic]]:
        first, whole = self._first, self._all
        differs = any(concern.dilutions for _, concern in self._pending(self._screening.concerns))
        if whole.observed is None:
            yield from ((start, _Tactic(1)) for start in (reuse.earlier_rows(first, whole) if differs else ()))
            yield from ((whole, _Tactic(room)) for room in ((2, 1, 1.1, 1.5, 4) if self._needs.two_level else (2, 1)))
            if differs:
                yield whole, _Tactic(1, removes=False)
                yield reuse.core_rows(first, whole), _Tactic(1, removes=False, lasts=True)
            return
        reused = (
            (start, _Tactic(1))
            for start in (reuse.earlier_patterns(first, whole, self._order) if first.earlier else ())
        )
        if any(entry.inputs != release.inputs for release in first.earlier for entry in release.entries):
            yield from reused
        yield whole, _Tactic(1.1)
        if differs:
            yield whole, _Tactic(1, removes=False)
        yield from reused
        yield from ((whole, _Tactic(room)) for room in (1.5, 4))

    def _followed(self, plan: Plan, tactic: _Tactic, most: float) -> Remedy | None:
        """Give up once the cost is over `most`, or a finding outlasts the steps that might clear it."""
        step, has_merged, lasting_steps = None, False, 0
        for steps in range(_MOST_STEPS):
            if (cost := 1 - plan.cells / self._all.cells) > most:
                return None
            self._checkpoint()
            screening = self._screening if plan is self._all else plan.screened(self._screening)
            rare = self._pending(screening.rare_strata)
            pending = rare or self._pending(screening.concerns)
            if tactic.lasts and not pending:
                pending = [(each, found) for each in screening.proposals for found in differences_in_any_columns(each)]
            if not pending:
                blanked = replace(self._all, kept=plan.kept).cells - plan.cells
                is_merge = steps == 1 and has_merged
                return Remedy(step or plan, int((~plan.kept).sum()), blanked, cost, plan.is_rationed, is_merge)
            lasting_steps += any(concern.is_lasting for _, concern in pending)
            if lasting_steps == _MOST_LASTING_STEPS:
                return None
            if has_merged := bool(rare):
                after = self._merged(plan, screening.exposure, rare, tactic)
                step = step or (after if any(concern.finding.shared for _, concern in rare) else None)
            else:
                after = self._lessened(plan, pending, tactic)
            if (after.cells, after.is_rationed) == (plan.cells, plan.is_rationed):
                return None
            plan = after
        return None

    def _pending(self, concerns: Pending) -> Pending:
        return [each for each in concerns if not self._is_approved(each[1].finding)]

    def _merged(self, plan: Plan, exposure: Exposure, pending: Pending, tactic: _Tactic) -> Plan:
        places, kept = np.flatnonzero(plan.kept), plan.kept.copy()
        observed = None if plan.observed is None else plan.observed.copy()
        is_rare = np.any([np.isin(each.cohort.rows, concern.rows) for each, concern in pending], 0)
        cell = np.zeros(len(places), np.int64) if observed is None else exposure.segment.astype(np.int64)
        for key in (*(labels.codes for labels in exposure.groups.values()), exposure.twice):
            cell = cell if key is None else cell * (int(key.max()) + 1) + key
        for number in np.unique(cell[is_rare]).tolist():
            within = np.flatnonzero(cell == number)
            at, room = places[within], SHARED_ROOM if exposure.shared[within].any() else tactic.room
            if observed is not None:
                observed[at] = self._merged_patterns(observed[at], room)
                kept[at] = observed[at].any(axis=1)
            else:
                kept[at] = ~is_rare[within]
                if is_rare[whole := self._in_whole_clusters(exposure, within)].any() and 2 * len(whole) > len(within):
                    kept[places[whole]] = ~self._trimmed(exposure, whole, self._order[places[whole]], room)
        return replace(plan, kept=kept, observed=observed)

    def _merged_patterns(self, observed: Bits, room: float) -> Bits:
        width, fewest = len(self._needs.variables), self._rules.fewest
        merged = merged_patterns(observed, width, lambda order: int(room * fewest(order)))
        return merged if merged.any() else merged_patterns(observed, width, fewest)

    def _in_whole_clusters(self, exposure: Exposure, places: Ints) -> Ints:
        """Nodes that each have some of a cluster's people would all trim it at once, so they cannot."""
        if exposure.cluster is None or exposure.cluster_size is None or self._first.cohort.population.unit == "cluster":
            return places[:0]
        cluster = exposure.cluster[places]
        return places[np.flatnonzero(np.bincount(cluster)[cluster] == exposure.cluster_size[places])]

    def _trimmed(self, exposure: Exposure, places: Ints, order: Ints, room: float) -> Bools:
        assert exposure.cluster is not None
        cohort, fewest, cluster = self._first.cohort, self._rules.fewest, exposure.cluster[places]
        # Every holder of these people must choose the same, whichever of them has the cluster-level variables.
        clusters = fewest(len(self._needs.cluster_level)) if self._needs.cluster_level else 0
        for factor in (room, 1):
            trimmed = trimmed_clusters(cluster, order, factor * fewest(len(cohort.variables)), factor * clusters)
            if not trimmed.all():
                break
        return trimmed

    def _lessened(self, plan: Plan, pending: Pending, tactic: _Tactic) -> Plan:
        """A small set is left out first, and a difference is enlarged last, as the one may clear the other."""
        kept = plan.kept.copy()
        direct = [each for each in pending if _is_removed(each[1], tactic)]
        for proposal, concern in direct or pending:
            diluting = (self._diluting(proposal, each, tactic) for each in concern.dilutions)
            rows = concern.rows if direct else np.concatenate([concern.rows[:0], *diluting])
            if concern.is_about_values and concern.finding.shared and len(rows):
                rows = np.concatenate([rows, decoys(proposal, rows)])
            kept &= ~np.isin(self._whole(proposal).cohort.rows, rows)
        return replace(plan, kept=kept, is_rationed=plan.is_rationed or any(each.rations for _, each in pending))

    def _diluting(self, proposal: Proposal, dilution: Dilution, tactic: _Tactic) -> Ints:
        """Take those who add most to the difference, and then those whom the earlier releases had most in common."""
        family, pool = proposal.history.family, dilution.pool
        sizes, gains = (
            family.atom_sizes[family.atoms[proposal.numbers[pool]]],
            np.broadcast_to(dilution.gains, len(pool)),
        )
        order = np.lexsort((self._order_of(proposal)[pool], -sizes, -gains))
        return pool[order[: max(1, math.ceil(tactic.room * dilution.wanted - dilution.size))]]

    @cached_property
    def _order(self) -> Ints:
        """This orders the exposure's rows at random. Shared ones are in a random order that their holders agree on."""
        first, is_joint = self._first, np.array([len(holders) > 1 for holders in self._exposure.holders])
        secret = secret_order(first, first.cohort.rows)
        return np.where(is_joint[self._exposure.segment], np.arange(len(secret)), secret)

    def _order_of(self, proposal: Proposal) -> Ints:
        return self._whole(proposal).cohort.by_row(self._order)

    def _whole(self, proposal: Proposal) -> Proposal:
        return next(each for each in self._screening.proposals if each.history is proposal.history)


def _is_removed(concern: Concern, tactic: _Tactic) -> bool:
    """Any tactic leaves the exposed out if the release has them all, and hiding them would take more people."""
    short = max((each.wanted - each.size for each in concern.dilutions), default=math.inf)
    is_all = len(concern.rows) == concern.finding.count <= short
    return bool(len(concern.rows)) and (tactic.removes or not concern.dilutions or is_all)
