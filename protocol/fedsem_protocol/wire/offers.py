"""Which datasets take part in a job, and whether they can be combined. All of it follows from the catalog."""

import difflib
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from msgspec import structs

from fedsem_base.errors import DataError, FedsemError, RefusedError, UnsupportedError
from fedsem_estimation.statistics.needs import SITE, DataNeeds
from fedsem_protocol.wire.job import Member, Mode, Offer
from fedsem_protocol.wire.refusals import explain
from fedsem_protocol.wire.roster import Roster
from fedsem_protocol.wire.transport import CatalogColumn, CatalogEntry


class Candidate(NamedTuple):
    node: str
    key: bytes
    entry: CatalogEntry

    @property
    def path(self) -> str:
        return f"{self.node}/{self.entry.name}"


def offer_of(entry: CatalogEntry, needs: DataNeeds) -> Offer:
    columns, cluster = _columns(entry), needs.label_expressions.get(needs.cluster or "")
    of_clusters = cluster.text if cluster and cluster.kind == "label" else None
    per_cluster = of_clusters is not None and entry.key == of_clusters
    declared = columns[of_clusters].namespace if of_clusters and of_clusters in columns else None
    for_labels = {name for expression in needs.label_expressions.values() for name in expression.names}
    return Offer(
        tuple(name for name in needs.inputs if name in columns),
        tuple(name for name in needs.inputs if name in for_labels and name in columns and columns[name].shareable),
        key_namespace=None if per_cluster else entry.namespace,
        cluster_namespace=entry.namespace if per_cluster else declared,
        per_cluster=per_cluster,
        assisted="assisted" in entry.consents and bool(entry.namespace or declared),
    )


def is_still_offered(agreed: Offer, present: Offer) -> bool:
    """A custodian may allow more than when a study was opened. Its fits then keep to what was agreed."""
    shareable = tuple(name for name in present.shareable if name in agreed.shareable)
    return agreed == structs.replace(present, shareable=shareable, assisted=present.assisted and agreed.assisted)


def choose_members(needs: DataNeeds, mode: Mode, candidates: Sequence[Candidate]) -> tuple[Member, ...]:
    """Return the candidates that have a part in the job. Refuse now whatever could never work."""
    offers = {each.path: offer_of(each.entry, needs) for each in candidates}
    _require_known(needs, candidates, offers)
    for_variables = {name for expression in needs.expressions.values() for name in expression.names}
    _require_names_alike(needs, for_variables, candidates, offers)
    paths = {path for path, offer in offers.items() if for_variables.intersection(offer.columns)}
    for column in needs.inputs:
        if column not in for_variables and not all(column in offers[path].columns for path in paths):
            paths |= {path for path, offer in offers.items() if column in offer.columns}
    chosen = [each for each in candidates if each.path in paths]
    members = tuple(Member(each.node, each.entry.name, each.key, offers[each.path]) for each in chosen)
    nodes = [member.node for member in members]
    for node in nodes:
        if nodes.count(node) > 1:
            several = ", ".join(member.path for member in members if member.node == node)
            message = f"A job uses one dataset of each node, but its variables are in {several:.300}."
            advice = f"Name the datasets to use or, if you need several of {node}, ask its custodian to join them."
            raise UnsupportedError("two-datasets-at-one-node", f"{message} {advice}")
    for each in chosen:
        require_types(each.entry, needs, each.path)
    needs.preparation.require_levels(declared_levels(needs, chosen))
    _require_keys_alike(chosen)
    roster = Roster(needs, members)
    roster.require_combinable()
    for each in chosen:
        _require_consents(each, mode, roster)
    return members


def declared_levels(needs: DataNeeds, candidates: Sequence[Candidate]) -> dict[str, tuple[str, ...]]:
    """Return each column's levels. A site may lack some, but the longest list must have every other's."""
    found, columns = {}, {each.path: _columns(each.entry) for each in candidates}
    for name in needs.inputs:
        lists = {path: own[name].levels for path, own in columns.items() if name in own}
        longest = max(lists, key=lambda path: len(lists[path]), default="")
        for path, levels in lists.items():
            if not set(levels) <= set(lists[longest]):
                both = " but ".join(f"{', '.join(lists[each]):.200} in {each}" for each in (longest, path))
                message = f"The levels of {name} are {both}. Their custodians must code it alike."
                raise DataError("levels-disagree", message, name)
        if lists and all(lists.values()):
            found[name] = lists[longest]
    return found


def categories_of(candidates: Sequence[Candidate]) -> dict[str, tuple[str, ...]]:
    """Return each column that any custodian declares a category, with the levels that are declared anywhere.

    Two levels are not returned if some site declares none, since that site may have a third.
    """
    columns = [column for each in candidates for column in each.entry.variables]
    levels: dict[str, dict[str, None]] = {column.name: {} for column in columns if column.type == "category"}
    for column in columns:
        if column.name in levels:
            levels[column.name] |= dict.fromkeys(column.levels)
    undeclared = {column.name for column in columns if not column.levels}
    return {name: () if name in undeclared and len(its) <= 2 else tuple(its) for name, its in levels.items()}


def require_types(entry: CatalogEntry, needs: DataNeeds, where: str) -> None:
    """A number's values may become labels only if its custodian has declared its levels or marked it shareable."""
    columns, labels = _columns(entry), {each.text for each in needs.label_expressions.values() if each.kind == "label"}
    for name in needs.read_as("name"):
        if name == entry.key or (name in columns and columns[name].type == "text"):
            raise explain(where, "not-numeric", name)
    for name in labels:
        is_key = name == entry.key and name != needs.cluster
        column = columns.get(name)
        if is_key or (column and column.type == "number" and not (column.levels or column.shareable)):
            raise explain(where, "not-a-category", name)


def _columns(entry: CatalogEntry) -> dict[str, CatalogColumn]:
    return {column.name: column for column in entry.variables}


def _require_keys_alike(chosen: Sequence[Candidate]) -> None:
    """Exact keys and normal ones would link some people wrongly, and others not at all."""
    exact = {each.entry.namespace: each.path for each in chosen if each.entry.namespace and each.entry.exact_keys}
    for each in chosen:
        if each.entry.namespace in exact and not each.entry.exact_keys:
            message = f"{exact[each.entry.namespace]} links by exact keys, but {each.path} does not."
            raise DataError("keys-disagree", f"{message} Their custodians must set `exact_keys` alike.")


def _require_names_alike(
    needs: DataNeeds, for_variables: set[str], candidates: Sequence[Candidate], offers: Mapping[str, Offer]
) -> None:
    """A site with `Age` for another's `age` would lose its rows. Across a vertical split, they may be two variables."""
    entries = {each.path: each.entry for each in candidates}
    for each in candidates:
        own = set(offers[each.path].columns)
        unused = {name.casefold(): name for name in _columns(each.entry) if name not in own}
        alike = [name for name in needs.inputs if name not in own and name.casefold() in unused]
        for name, (path, offer) in product(alike, offers.items()):
            theirs = set(offer.columns)
            is_stacked = own & theirs & for_variables or own.union(alike) == theirs
            if name in theirs and is_stacked and unused[name.casefold()] not in _columns(entries[path]):
                message = f"{path} has {name}, but {each.path} has {unused[name.casefold()]}."
                advice = "Upper and lower case differ: give the variable the same name at both, or leave one out."
                raise DataError("names-disagree", f"{message} {advice}", name)


def _require_known(needs: DataNeeds, candidates: Sequence[Candidate], offers: Mapping[str, Offer]) -> None:
    offered = {name for offer in offers.values() for name in offer.columns}
    offered |= {each.entry.key for each in candidates if each.entry.key and offers[each.path].per_cluster}
    if unknown := [name for name in needs.inputs if name not in offered]:
        known = sorted({column.name for each in candidates for column in each.entry.variables})
        sentences = [
            f"The variable {name} is in none of {', '.join(offers):.300}.{needs.preparation.place(name)}"
            + "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))
            for name in unknown[:10]
        ]
        raise DataError("unknown-variable", " ".join(sentences), unknown[0])


def _require_consents(candidate: Candidate, mode: Mode, roster: Roster) -> None:
    path, needs, given = candidate.path, roster.needs, candidate.entry.consents
    if SITE in needs.groupings and "trusted" not in given:
        message = f"Grouping by {SITE} shows each site's own aggregates, which the custodian of {path} does not allow."
        raise RefusedError("no-consent-trusted", f"{message} Group by a column, or ask for the consent `trusted`.")
    faults: dict[str, bool] = {
        "no-consent-trusted": mode == "trusted" and "trusted" not in given,
        "no-consent-linking": candidate.node in roster.all_linkers and "linking" not in given,
        "no-consent-missingness": needs.missing == "fiml"
        and candidate.node in roster.must_link
        and "missingness" not in given,
    }
    refusals: list[FedsemError] = [explain(path, code, "") for code, applies in faults.items() if applies]
    refusals += [explain(path, "not-shareable", column) for column in roster.unshareable(candidate.node)]
    if refusals:
        raise refusals[0]
