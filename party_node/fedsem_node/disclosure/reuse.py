"""Rows and patterns that have been released before, or that later studies could use again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedsem_estimation.arrays import Bools, Ints
from fedsem_estimation.statistics import patterns
from fedsem_estimation.statistics.patterns import Bits
from fedsem_node.disclosure.merging import merged_patterns
from fedsem_node.disclosure.plans import Plan
from fedsem_node.disclosure.proposal import Proposal

_MOST_REUSED = 3
_CORE_SHARE = 0.1


def earlier_rows(proposal: Proposal, whole: Plan) -> Iterator[Plan]:
    """Keep to the rows of the earlier releases that are most like this one."""
    family, units = proposal.family, proposal.numbers[proposal.cohort.rows]
    common, sizes = family.overlaps[proposal.whole], family.overlaps.diagonal()
    earlier = (
        {entry.set for release in proposal.earlier for entry in release.entries} if whole.observed is None else set()
    )
    earlier |= {release.whole for release in proposal.earlier}
    earlier = {at for at in earlier if 2 * common[at] > len(units)}
    within = sorted((at for at in earlier if common[at] == sizes[at]), key=lambda at: -sizes[at])
    for number in within[:_MOST_REUSED] or sorted(earlier, key=lambda at: common[at] / sizes[at])[-1:]:
        yield replace(whole, kept=family.sets[number].contains(units))


def core_rows(proposal: Proposal, whole: Plan) -> Plan:
    """Keep to the rows that later studies will have too: those complete in as many further columns as cost little."""
    blanks = _other_blanks(proposal)
    lost = np.logical_or.accumulate(blanks[:, np.argsort(blanks.sum(axis=0), kind="stable")], axis=1)
    most = max(proposal.rules.fewest(len(proposal.cohort.variables)), _CORE_SHARE * len(lost))
    return replace(whole, kept=lost[:, lost.sum(axis=0) <= most].sum(axis=1) == 0)


def earlier_patterns(proposal: Proposal, whole: Plan, order: Ints) -> Iterator[Plan]:
    """People who have been in the same sets so far get one pattern, unless they are enough for several."""
    assert whole.observed is not None
    observed, width = whole.observed.copy(), len(proposal.cohort.needs.variables)
    fewest = proposal.rules.fewest_in_difference(
        len(proposal.inputs.union(*(each.inputs for each in proposal.earlier)))
    )
    family = proposal.history.family
    atoms, atom = np.unique(family.atoms[proposal.numbers[proposal.cohort.rows]], return_inverse=True)
    rank = np.lexsort((order, ~_other_blanks(proposal).any(axis=1))).argsort()
    carried = [set[str]() for _ in atoms]
    for entry in {entry for release in proposal.earlier for entry in release.entries}:
        for place in np.flatnonzero(family.sets[entry.set].contains(family.examples[atoms])).tolist():
            carried[place] |= entry.inputs
    for rows, inputs in zip(patterns.runs(atom, len(atoms)), carried, strict=True):
        if not inputs:
            observed[rows] = merged_patterns(observed[rows], width, proposal.rules.fewest)
        elif len(rows) < fewest:
            observed[rows] = _narrowed(proposal, np.bitwise_and.reduce(observed[rows]), inputs, len(rows))
        else:
            observed[rows] = _divided(observed[rows], rank[rows], width, fewest)
    plan = replace(whole, kept=np.bitwise_or.reduce(observed, axis=1) != 0, observed=observed)
    yield plan
    yield from (
        replace(plan, kept=plan.kept & each.kept) for each in earlier_rows(proposal, whole) if not each.kept.all()
    )


def _divided(observed: Bits, rank: Ints, width: int, fewest: int) -> Bits:
    """If too few lack something, others join them in the order of `rank`, so that the rest keep all that they have."""
    if len(observed) < 2 * fewest:
        return np.broadcast_to(np.bitwise_and.reduce(observed), observed.shape)
    kind = patterns.distinct(observed, width)[1]
    is_usual = kind == np.bincount(kind).argmax()
    if (~is_usual).sum() >= fewest:
        return merged_patterns(observed, width, lambda _: fewest, may_drop=False)
    divided = observed.copy()
    divided[np.lexsort((rank, is_usual))[:fewest]] = np.bitwise_and.reduce(observed)
    return divided


def _narrowed(proposal: Proposal, pattern: Bits, carried: set[str], size: int) -> Bits:
    """Keep only as many new columns as so few people can bear, beside those that have been released over them."""
    cohort = proposal.cohort
    has = patterns.unpack(pattern, len(cohort.needs.variables))
    for place, name in enumerate(cohort.needs.variables):
        wider = carried | cohort.inputs([name])
        if has[place] and wider != carried and name not in cohort.needs.required:
            has[place] = proposal.rules.fewest_in_difference(len(wider)) <= size
            carried = wider if has[place] else carried
    return patterns.pack(has)


def _other_blanks(proposal: Proposal) -> Bools:
    """Mark the exposure's blank cells in the other offered columns. Linked peers must not learn of those."""
    cohort = proposal.cohort
    names = [name for name in cohort.stored.names if name not in proposal.inputs]
    blanks, own = np.zeros((len(cohort.rows), len(names)), bool), np.flatnonzero(~cohort.exposure.shared)
    for place, block in cohort.stored.chunks(names, cohort.rows[own]) if names else ():
        blanks[own[place]] = np.isnan(block)
    return blanks
