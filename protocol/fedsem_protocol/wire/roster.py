"""Who links with whom and who supplies what. Every role derives it alike from the job."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fedsem_base.errors import UnsupportedError
from fedsem_estimation.arrays import Ints
from fedsem_estimation.statistics.columns import Product
from fedsem_estimation.statistics.layout import no_rows
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.preparation import additive_terms, own_terms
from fedsem_estimation.syntax.expressions import Expression, call
from fedsem_protocol.wire.job import Member, Offer
from fedsem_protocol.wire.sides import sides

Holders = tuple[str, ...]
"""The nodes that hold a segment, in the job's order."""


@dataclass(frozen=True)
class Roster:
    needs: DataNeeds
    members: Sequence[Member]

    @cached_property
    def offers(self) -> dict[str, Offer]:
        return {member.node: member.offer for member in self.members}

    @cached_property
    def nodes(self) -> Holders:
        return tuple(self.offers)

    @cached_property
    def person_linkers(self) -> Holders:
        return _with_company({node: offer.key_namespace for node, offer in self.offers.items()})

    @cached_property
    def cluster_linkers(self) -> Holders:
        """Nodes that link people also link those people's clusters."""
        if self.needs.cluster is None:
            return ()
        named = _with_company({node: offer.cluster_namespace for node, offer in self.offers.items()})
        return tuple(node for node in self.nodes if node in named or node in self.person_linkers)

    @property
    def all_linkers(self) -> Holders:
        return self.cluster_linkers or self.person_linkers

    @property
    def linking(self) -> Literal["assisted", "direct"] | None:
        """The coordinator helps only if every node that links has consented to that."""
        if not self.all_linkers:
            return None
        return "assisted" if all(self.offers[node].assisted for node in self.all_linkers) else "direct"

    @cached_property
    def must_link(self) -> Holders:
        """The nodes whose offers differ from a linked peer's. Nodes with equal offers may well share nobody."""
        unlike = [nodes for nodes in self._namespaces if len({self.offers[node].columns for node in nodes}) > 1]
        return tuple(node for nodes in unlike for node in nodes)

    @cached_property
    def cluster_grouping(self) -> str | None:
        """The grouping column, if only datasets with one row for each cluster have it."""
        expression = self.needs.label_expressions.get(self.needs.group or "")
        return self.needs.group if expression and self._is_of_clusters(expression) else None

    @cached_property
    def person_labels(self) -> tuple[str, ...]:
        """The label columns that people's own holders must have."""
        return tuple(name for name in self.needs.label_columns if name != self.cluster_grouping)

    def linkers(self, of_clusters: bool) -> Holders:
        return self.cluster_linkers if of_clusters else self.person_linkers

    def in_order(self, segments: Iterable[Holders]) -> list[Holders]:
        """The order in which every role works through segments."""
        return sorted(segments, key=lambda holders: [self.nodes.index(node) for node in holders])

    def having(self, holders: Holders, expression: Expression) -> Holders:
        """The holders that can each evaluate an expression alone."""
        names = expression.names
        return tuple(node for node in holders if names <= self._columns[node])

    def variables(self, node: str) -> tuple[str, ...]:
        """The variables that a node has, whole or as some terms of a sum."""
        return self._variables[node]

    def label_holders(self, holders: Holders, column: str) -> Holders:
        return self.having(holders, self.needs.label_expressions[column])

    def weigher(self, holders: Holders) -> str | None:
        """The holder that supplies the sampling weights, which is the first to have them."""
        having = (node for each in self.needs.weight_expressions.values() for node in self.having(holders, each))
        return next(having, None)

    def clauses(self, holders: Holders, node: str) -> list[Expression]:
        """The filter's clauses that this holder evaluates, which are those that no earlier one can."""
        return [clause for clause in self.needs.preparation.clauses if self.having(holders, clause)[:1] == (node,)]

    @cached_property
    def products(self) -> dict[str, list[Expression]]:
        """The `sides` of each variable that may multiply columns of different nodes."""
        held, needs = [self._columns[node] for node in self.person_linkers], self.needs
        computed = {name: each for name, each in needs.expressions.items() if each.kind == "call"}
        found = {} if needs.two_level else {name: sides(each, held) for name, each in computed.items()}
        return {name: each for name, each in found.items() if len(each) > 1}

    def split_sums(self, holders: Holders) -> dict[str, dict[str, Expression]]:
        """For each person-level variable that no holder has whole, but they have together: each one's terms.

        A product's terms are those of all its sides. Their sum only says in which rows the holder has its part.
        """
        return {
            name: self._by_owner(holders, terms, "")
            for name, terms in self._sums.items()
            if all(self.having(holders, term) for term in terms)
            and not self.having(holders, self.needs.expressions[name])
        }

    def split_sides(self, holders: Holders, name: str) -> list[dict[str, Expression]]:
        """Each holder's terms of each side of a product that is among the `split_sums`."""
        first = next(iter(self.split_sums(holders)[name]))
        return [self._by_owner(holders, additive_terms(side), first) for side in self.products[name]]

    def supplies(self, holders: Holders, of_clusters: bool) -> dict[str, tuple[str, ...]]:
        """Each holder's variables of this level. The first to have one supplies it: under FIML, cell by cell."""
        left = set(self.needs.cluster_level if of_clusters else self.needs.person_level)
        split, supplied = {} if of_clusters else self.split_sums(holders), {}
        for node in holders:
            whole = left & self._whole[node]
            supplied[node] = tuple(
                name for name in self.variables(node) if name in whole or node in split.get(name, ())
            )
            if self.needs.missing == "listwise":
                left -= whole
        return supplied

    def sharers(self, holders: Holders, of_clusters: bool) -> dict[str, Ints]:
        """The holders that have a share of a segment's units, and the variables in which it may be nonzero."""
        if of_clusters:
            held = {node: self.variables(node) for node in holders}
        else:
            weigher = self.weigher(holders)
            held = {node: names for node, names in self.supplies(holders, False).items() if names or node == weigher}
        return {node: np.array(self.needs.positions(names), int) for node, names in held.items()}

    def is_usable(self, holders: Holders, of_clusters: bool) -> bool:
        """Whether these nodes together have what the job needs of a unit."""
        supplied = {name for names in self.supplies(holders, of_clusters).values() for name in names}
        wanted = self.needs.cluster_level if of_clusters else self.needs.person_level
        per_cluster = [self.offers[node].per_cluster for node in holders]
        clauses = (each for each in self.needs.preparation.clauses if self._is_of_clusters(each) == of_clusters)
        if not all(self.having(holders, clause) for clause in clauses):
            return False
        if of_clusters:
            needed = set(wanted) & set(self.needs.required) if self.needs.missing == "fiml" else set(wanted)
            labelled = not self.cluster_grouping or bool(self.label_holders(holders, self.cluster_grouping))
            return not all(per_cluster) and labelled and needed <= supplied
        labelled = all(self.label_holders(holders, column) for column in self.person_labels)
        enough = bool(supplied) if self.needs.missing == "fiml" else len(supplied) == len(wanted)
        weighed = not self.needs.weights or self.weigher(holders) is not None
        return labelled and weighed and enough and not any(per_cluster)

    def cluster_scope(self, holders: Holders) -> str:
        """The namespace in which these people's cluster labels are read. Without one, a node's clusters are its own."""
        column = self.needs.cluster or ""
        first, *others = self.label_holders(holders, column)
        namespace = self.offers[first].cluster_namespace
        if any(namespace is None or self.offers[node].cluster_namespace != namespace for node in others):
            raise UnsupportedError(
                "cluster-namespace",
                f"{first} and {others[0]} share people, but their {column} columns do not share a namespace. "
                "Ask their custodians to declare one.",
                column,
            )
        return namespace or f"\0{first}"

    def unshareable(self, node: str) -> list[str]:
        """The label columns that this node would have to tell a linked peer, and may not."""
        peers = next((nodes for nodes in self._namespaces if node in nodes), ())
        lacked = []
        for name in self.needs.label_columns:
            having = self.label_holders(peers, name)
            # An earlier holder tells it instead, unless it has the same columns, and so presumably other people.
            is_teller = (
                node in having and len({self.offers[each].columns for each in having[: having.index(node) + 1]}) == 1
            )
            is_wanted = not self.is_usable(having, False) or (self.needs.missing == "fiml" and having != peers)
            lacked += [name] * (is_teller and is_wanted)
        return [name for name in lacked if self.is_usable(peers, False) and not self.may_share(node, name)]

    def require_no_covariates(self, sharers: Iterable[str]) -> None:
        """The scores of a probit regression are not polynomials, so they cannot be had from these nodes' shares."""
        if self.needs.ordered and (covariates := [name for some in self.needs.conditioning for name in some]):
            nodes = " and ".join(sharers)
            message = f"Probit regressions on {', '.join(covariates):.200} need whole rows, but {nodes} each hold part."
            raise UnsupportedError("conditional-x-split", f"{message} Set conditional_x=False to model them jointly.")

    def may_share(self, node: str, column: str) -> bool:
        return self.needs.label_expressions[column].names <= set(self.offers[node].shareable)

    def require_combinable(self) -> None:
        """Refuse datasets that could give no usable row, whomever they hold."""
        needs = self.needs
        for member in self.members:
            personal = set(self.variables(member.node)) - set(needs.cluster_level)
            if member.offer.per_cluster and (personal or not needs.two_level):
                advice = f"{min(personal)} cannot be in level 1" if needs.two_level else "it needs a level: 2 block"
                message = f"{member.path} has one row for each {needs.cluster}, so {advice}."
                raise UnsupportedError("rows-are-clusters", message)
        for holders in self._namespaces:
            self._require_computable(holders)
        clusters = [self.cluster_linkers, *((node,) for node in self.nodes)]
        has_clusters = not needs.cluster or any(self.is_usable(holders, True) for holders in clusters)
        if not (has_clusters and any(self.is_usable(holders, False) for holders in self._namespaces)):
            keyless = [member.path for member in self.members if member.node not in self.all_linkers]
            raise no_rows(
                needs,
                f"No dataset has all of the columns, and {' and '.join(keyless) or 'the others'} cannot be linked: "
                "that takes a key in a namespace that another dataset has too. Ask the custodians to declare one.",
            )
        if needs.missing == "listwise" and not any(
            self._whole[node].issuperset(needs.variables) for node in self.nodes
        ):
            self.require_no_covariates(filter(self.variables, self.person_linkers))

    @cached_property
    def _columns(self) -> dict[str, set[str]]:
        return {node: set(offer.columns) for node, offer in self.offers.items()}

    @cached_property
    def _namespaces(self) -> list[Holders]:
        """The sets of nodes that could hold one person. A node that links with no other is a set of its own."""
        spaces = {node: offer.key_namespace or f"\0{node}" for node, offer in self.offers.items()}
        return [tuple(node for node in spaces if spaces[node] == space) for space in dict.fromkeys(spaces.values())]

    @cached_property
    def _whole(self) -> dict[str, set[str]]:
        inputs = {name: expression.names for name, expression in self.needs.expressions.items()}
        return {node: {name for name in inputs if inputs[name] <= columns} for node, columns in self._columns.items()}

    @cached_property
    def _sums(self) -> dict[str, list[Expression]]:
        parts = {name: self.products.get(name, [self.needs.expressions[name]]) for name in self.needs.person_level}
        terms = {name: [term for part in own for term in additive_terms(part)] for name, own in parts.items()}
        return {name: found for name, found in terms.items() if len(found) > 1}

    @cached_property
    def _variables(self) -> dict[str, tuple[str, ...]]:
        def has(node: str, name: str) -> bool:
            whole, of_factors = self.needs.expressions[name], not self.needs.two_level
            if name in self._whole[node] or whole.kind != "call":
                return name in self._whole[node]
            return bool(own_terms(whole, lambda term: term.names <= self._columns[node], of_factors))

        return {node: tuple(name for name in self.needs.variables if has(node, name)) for node in self.nodes}

    def _by_owner(self, holders: Holders, terms: Sequence[Expression], otherwise: str) -> dict[str, Expression]:
        """The first holder that has a term adds it. A constant goes to the first that has any term, or `otherwise`."""
        owners = [self.having(holders, term)[0] if term.names else "" for term in terms]
        nodes = [node for node in holders if node in owners] or [otherwise]
        owned = list(zip(terms, (owner or nodes[0] for owner in owners), strict=True))
        return {node: call("+", terms[0].position, *(term for term, at in owned if at == node)) for node in nodes}

    def _is_of_clusters(self, clause: Expression) -> bool:
        having = self.having(self.nodes, clause)
        return bool(having) and all(self.offers[node].per_cluster for node in having)

    def _require_computable(self, holders: Holders) -> None:
        columns, needs = set().union(*(self._columns[node] for node in holders)), self.needs
        products, split = {each.name for each in needs.columns if isinstance(each, Product)}, self.split_sums(holders)
        clauses = {
            f"The filter's condition at column {each.position.column}": each for each in needs.preparation.clauses
        }
        for name, expression in (
            needs.expressions | needs.label_expressions | needs.weight_expressions | clauses
        ).items():
            if name not in split and expression.names <= columns and not self.having(holders, expression):
                code = "product" if name in products else "filter" if name in clauses else "definition"
                raise UnsupportedError(
                    f"{code}-across-nodes",
                    f"{name} needs its variables at one node, but {' and '.join(holders)} each hold part. Only the "
                    "terms of a sum, conditions joined by &, and at a single level the two factors of a product, may "
                    "be at different nodes.",
                    name,
                )


def _with_company(namespaces: Mapping[str, str | None]) -> Holders:
    count = Counter(namespaces.values())
    return tuple(node for node, namespace in namespaces.items() if namespace is not None and count[namespace] > 1)
