"""The rule `differencing`: sums and differences of sets, in this release and in earlier ones that share a column."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedsem_estimation.arrays import Bools, Floats, Ints
from fedsem_node.disclosure.comparisons import Comparison, singled_out
from fedsem_node.disclosure.family import Regression
from fedsem_node.disclosure.findings import Concern, Dilution, Finding, listed, people
from fedsem_node.disclosure.fingerprints import BUCKETS
from fedsem_node.disclosure.ledger import Entry, Released
from fedsem_node.disclosure.proposal import Proposal
from fedsem_node.disclosure.unit_sets import membership

MOST_SETS = 3000


@dataclass(frozen=True, repr=False)
class Exposed:
    count: int
    rows: Ints
    """Those of them that the release has."""
    dilutions: list[Dilution]
    against: str
    """What the release conflicts with, in words."""
    is_shared: bool
    is_lasting: bool
    """Whether earlier releases alone expose some of them."""


def differences(proposal: Proposal) -> Iterator[Concern]:
    if not proposal.sound or not (proposal.earlier or len(proposal.cohort.partitions) > 1):
        return
    fewest = max(proposal.rules.fewest_in_difference(0), proposal.fewest_in_drawn_difference)
    unit = proposal.cohort.population.unit
    columns = sorted(proposal.inputs | proposal.cohort.labels)
    comparisons = [*filter(None, (by_column(proposal, {name}, fewest) for name in columns)), *_by_order(proposal)]
    if len({number for each in comparisons for number in each.sets}) > MOST_SETS:
        detail = f"These columns have left over more than {MOST_SETS:,} sets, which is more than the rules can compare."
        yield Concern(proposal.finding("differencing", "limit", proposal.cohort.all_rows, detail))
    elif found := exposed(proposal, comparisons):
        detail = (
            f"The rows differ only a little from those of {found.against}. Adding and subtracting the results could "
            f"show the values of {people(found.count, unit)}."
        )
        finding = Finding("differencing", detail, found.is_shared, f"{unit} sets", found.count)
        yield Concern(finding, found.rows, found.dilutions, is_lasting=found.is_lasting)


def differences_in_any_columns(proposal: Proposal) -> Iterator[Concern]:
    """Find what `differences` would if a later study used these sets again, with all the earlier releases' columns."""
    earlier = frozenset[str]().union(*(release.inputs for release in proposal.earlier))
    if found := exposed(proposal, list(_by_order(proposal, earlier))):
        yield Concern(Finding("differencing", "", found.is_shared, "later"), found.rows, found.dilutions)


def changed_values(proposal: Proposal) -> Iterator[Concern]:
    """Two sums over the same units differ by just the values that were corrected in between."""
    if not proposal.earlier:
        return
    changes, dilutions, titles = Counter[str](), [], []
    for stratum, entry in proposal.entries.items():
        fewest = min(proposal.rules.fewest_in_difference(0), BUCKETS // 2)
        found = [(each, proposal.changed(stratum, each, old), old) for each, old in proposal.released_over(entry.set)]
        known = {name for _, changed, old in found for name in old.inputs - changed.keys()}
        for release, changed, _ in found:
            if few := {name: count for name, count in changed.items() if count < fewest and name not in known}:
                changes |= Counter(few)
                titles.append(release.title)
                dilutions.append(Dilution(stratum.rows, 0, proposal.rules.fewest_in_difference(stratum.width)))
    if changes:
        count, shared = max(changes.values()), any(proposal.cohort.shared[each.pool].any() for each in dilutions)
        detail = (
            f"Since {titles[-1]}, only a few values of {listed(sorted(changes), 5)} have changed (about {count}). "
            "Subtracting the results would show the changes."
        )
        yield Concern(Finding("differencing", detail, shared, "changed values", count), dilutions=dilutions)


def by_column(proposal: Proposal, inputs: set[str], fewest: int, implied: Iterable[int] = ()) -> Comparison | None:
    """Compare the sets over which these columns have left or are `implied`, unless the release adds none."""
    releases = [each for each in proposal.earlier if inputs <= each.inputs | each.labels]
    before, accepted = (
        {at for each in some for at in _having(each.entries, inputs - each.labels)}
        for some in (releases, _approved(releases))
    )
    now = before.union(_having(proposal.entries.values(), inputs - proposal.cohort.labels), implied)
    return None if now == before else Comparison(tuple(sorted(now)), tuple(sorted(accepted)), fewest)


def exposed(proposal: Proposal, comparisons: Sequence[Comparison], among: Bools | None = None) -> Exposed | None:
    """Find whom the comparisons single out, perhaps only `among` some rows of the table."""
    family, numbers = proposal.family, proposal.numbers
    sets = sorted({number for each in comparisons for number in each.sets})
    if not sets:
        return None
    gone = numbers[:0] if among is None else _supposed(proposal, among)
    units = None if among is None else np.concatenate([numbers[among], gone])
    regression = Regression(family, sets, max(each.fewest for each in comparisons), units)
    if not len(regression.suspects):
        return None
    is_counted = np.ones(len(family.atom_sizes), bool)
    is_counted[family.atoms[numbers[proposal.marked(proposal.small)]]] = False
    is_exposed, weights, is_lasting = np.zeros_like(is_counted), Counter[int](), False
    sound = {proposal.entries[each].set: each for each in proposal.sound}
    worst: dict[int, tuple[float, Comparison, Floats]] = {}
    approved = {entry.set for release in _approved(proposal.earlier) for entry in release.entries}
    for each in dict.fromkeys(comparisons):
        for found in singled_out(regression, each, proposal.rules, is_counted, approved):
            compared = found.comparison.sets
            is_exposed[found.atoms] = True
            is_lasting |= found.is_lasting
            weights.update(dict(zip(compared, np.abs(found.coefficients).sum(axis=1).tolist(), strict=True)))
            if own := [place for place, number in enumerate(compared) if number in sound]:
                for column, place in enumerate(np.abs(found.coefficients[own]).argmax(axis=0).tolist()):
                    number, short = compared[own[place]], found.shortfalls[column]
                    if number not in worst or short > worst[number][0]:
                        worst[number] = short, found.comparison, found.coefficients[:, column]
    if not is_exposed.any():
        return None
    is_row = is_exposed[family.atoms[numbers]] & (True if among is None else among)
    is_spare = ~is_row if among is None else among & ~is_row
    dilutions = [_dilution(proposal, at, sound[at].rows[is_spare[sound[at].rows]], *each) for at, each in worst.items()]
    count = int(
        family.atom_sizes[is_exposed].sum() if among is None else is_row.sum() + is_exposed[family.atoms[gone]].sum()
    )
    rows = proposal.cohort.all_rows[is_row[proposal.cohort.all_rows]]
    is_shared = bool(proposal.cohort.shared[rows].any() or (len(rows) < count and proposal.cohort.shared.any()))
    return Exposed(count, rows, dilutions, _against(proposal, weights), is_shared, is_lasting)


def _dilution(
    proposal: Proposal, own: int, pool: Ints, shortfall: float, comparison: Comparison, coefficients: Floats
) -> Dilution:
    """Leaving a row out of the set `own` adds most to a combination where that takes it further from zero."""
    family, factor = proposal.family, coefficients[comparison.sets.index(own)]
    atoms, atom = np.unique(family.atoms[proposal.numbers[pool]], return_inverse=True)
    values = coefficients @ membership([family.sets[at] for at in comparison.sets], family.examples[atoms])
    gains = (factor * (factor - 2 * values) / max(factor**2, 1e-18)).round(1)
    return Dilution(pool, comparison.fewest - shortfall, comparison.fewest, gains[atom])


def _supposed(proposal: Proposal, among: Bools) -> Ints:
    """The values of those who have left the source are lost, so suppose half the usual share of them to be `among`.

    Return a unit of their atom for each, and at least one for every atom that has lost anyone.
    """
    family = proposal.family
    if len(proposal.numbers) == len(family.atoms):
        return proposal.numbers[:0]
    gone = family.atom_sizes - np.bincount(family.atoms[proposal.numbers], minlength=len(family.atom_sizes))
    return family.examples.repeat(np.ceil(gone * among.mean() / 2).astype(int))


def _by_order(proposal: Proposal, further: frozenset[str] = frozenset()) -> Iterator[Comparison]:
    """A combination of sets carries a matrix of the columns that they all have, and a larger one needs more units."""
    inputs, widths = defaultdict[int, set[str]](set), defaultdict[int, set[tuple[frozenset[str], int]]](set)

    def add(entries: Iterable[Entry]) -> None:
        for entry in entries:
            inputs[entry.set] |= entry.inputs
            widths[entry.set].add((entry.inputs, entry.width))

    def needed() -> dict[int, int]:
        orders = {at: min(len(inputs[at] & wanted), sum(width for _, width in widths[at])) for at in widths}
        return {at: proposal.rules.fewest_in_difference(order) for at, order in orders.items()}

    add(entry for release in proposal.earlier for entry in release.entries)
    entries = [
        Entry(each.set, each.inputs | further, each.width + len(further - each.inputs))
        for each in proposal.entries.values()
    ]
    wanted = proposal.inputs.union(further, *(inputs[entry.set] for entry in entries))
    before = needed()
    gained = {entry.set: entry.inputs - inputs[entry.set] for entry in entries}
    add(entries)
    now = needed()
    bits = {name: 1 << place for place, name in enumerate(sorted(wanted, reverse=True))}
    columns = {at: sum(bits[name] for name in inputs[at] & wanted) for at in now}
    for fewest in sorted(set(now.values()) - {proposal.rules.fewest_in_difference(0)}):
        sets, accepted = (tuple(sorted(at for at in each if each[at] >= fewest)) for each in (now, before))
        held = Counter(name for at in sets for name in inputs[at]) if any(gained.get(at) for at in accepted) else {}
        widened = frozenset(at for at in accepted if any(held[name] > 1 for name in gained.get(at, ())))
        if sets != accepted or widened:
            yield Comparison(sets, accepted, fewest, tuple(columns[at] for at in sets), widened)


def _approved(releases: list[Released]) -> list[Released]:
    """Give those up to the last one whose findings a custodian accepted."""
    return releases[: max((count for count, each in enumerate(releases, 1) if each.is_accepted), default=0)]


def _having(entries: Iterable[Entry], inputs: set[str]) -> Iterator[int]:
    return (entry.set for entry in entries if inputs <= entry.inputs)


def _against(proposal: Proposal, weights: Counter[int]) -> str:
    heaviest = [(number, weight) for number, weight in weights.most_common() if proposal.released_over(number)]
    titles = [proposal.released_over(at)[-1][0].title for at, weight in heaviest if weight > heaviest[0][1] / 2]
    return listed(list(dict.fromkeys(titles)), 3) if titles else "other groups in this request"
