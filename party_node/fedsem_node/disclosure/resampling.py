"""The rules for the bootstrap, whose draws each release the sums over a secret resample of the rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedsem_estimation.arrays import Ints
from fedsem_node.disclosure.cohort import Stratum
from fedsem_node.disclosure.findings import Concern, listed, people
from fedsem_node.disclosure.proposal import FEWEST_DRAWN, Proposal
from fedsem_node.disclosure.rare_values import near_constant

_MOST_RARE = 1000
"""A value may be rare among clusters although this many people have it."""
_INSTEAD = "Monte Carlo intervals (monte_carlo) need no draws."


def few_to_resample(proposal: Proposal) -> Iterator[Concern]:
    cohort, fewest = proposal.cohort, max(FEWEST_DRAWN, proposal.rules.min_rows)
    small = [each for each in cohort.strata if cohort.needs.bootstrap and _units(proposal, each) < fewest]
    if small:
        rows, units = np.flatnonzero(proposal.marked(small)), _unit_name(proposal)
        detail = (
            f"The bootstrap would resample sets of under {fewest} {units}, with {people(len(rows))} in all. Some draw "
            f"may hold just one of those {units}, and show their values outright. {_INSTEAD}"
        )
        finding = proposal.finding("small-stratum", "bootstrap", rows, detail)
        yield Concern(finding, rows, merges=cohort.needs.missing == "fiml")


def rare_in_draws(proposal: Proposal) -> Iterator[Concern]:
    cohort, found = proposal.cohort, dict[str, list[Ints]]()
    for stratum in cohort.strata if cohort.needs.bootstrap else ():
        limit = (
            FEWEST_DRAWN
            if cohort.exposure.cluster is None
            else max(FEWEST_DRAWN, min(len(stratum.rows) // 2, _MOST_RARE))
        )
        is_roomy = _units(proposal, stratum) > FEWEST_DRAWN
        for column, rows in near_constant(cohort.table, stratum.with_parts, stratum.rows, limit) if is_roomy else ():
            if _units(proposal, replace(stratum, rows=rows)) < FEWEST_DRAWN:
                found.setdefault(column.name, []).append(rows)
    if found:
        rows = np.unique(np.concatenate([rows for parts in found.values() for rows in parts]))
        detail = (
            f"Under {FEWEST_DRAWN} {_unit_name(proposal)} differ from the commonest value of {listed(list(found), 5)}. "
            f"Some draw of the bootstrap may hold just one of them, and show their other values. {_INSTEAD}"
        )
        cause = f"bootstrap of rare values of {', '.join(sorted(found))}"
        yield Concern(proposal.finding("near-constant", cause, rows, detail), rows, is_about_values=True)


def draws_known_to_peers(proposal: Proposal) -> Iterator[Concern]:
    cohort = proposal.cohort
    if cohort.needs.bootstrap and proposal.links_directly and (cohort.shared.any() or not cohort.exposure.is_final):
        detail = (
            "Every node that shares your people knows how often each draw of the bootstrap has them. Together with "
            f"the coordinator it could solve the draws for your rows, which direct linking otherwise prevents. "
            f"{_INSTEAD}"
        )
        yield Concern(proposal.finding("small-stratum", "bootstrap under direct linking", cohort.all_rows, detail))


def _unit_name(proposal: Proposal) -> str:
    return "clusters" if proposal.cohort.needs.cluster else "people"


def _units(proposal: Proposal, stratum: Stratum) -> int:
    return len(stratum.rows if proposal.cohort.exposure.cluster is None else proposal.clusters_in(stratum))
