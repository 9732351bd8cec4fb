"""The first sum of a study, and the census that follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from estimation.data.census import Census, Group, Spread, Strata
from estimation.data.needs import Needs
from estimation.data.patterns import unpack
from estimation.data.totals import Total
from estimation.errors import DataError
from estimation.limits import MAX_GROUPS

MAX_KINDS = 2**22

_CONSTANT = 4 * np.finfo(float).eps


class Kind(NamedTuple):
    """A stratum of a group, named so that all holders name it alike."""

    label: str | None
    observed: bytes
    size: int


class Slots(Struct, frozen=True):
    """Where one holder's kinds go in the tally. It says how many others there are, but not which."""

    groups: Annotated[int, Meta(ge=0, le=MAX_GROUPS)]
    kinds: Annotated[int, Meta(ge=0, le=MAX_KINDS)]
    group_of: tuple[int, ...]
    kind_of: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Tally:
    units: Sequence[int]
    """For each kind."""
    clusters: Sequence[int]
    """For each group."""
    totals: Sequence[Sequence[Total]]
    """For each group and variable."""


@dataclass(frozen=True)
class Layout:
    """All holders' groups and kinds, in the order of the tally and the census."""

    needs: Needs
    labels: tuple[str | None, ...]
    kinds: tuple[Kind, ...]

    @classmethod
    def of(cls, needs: Needs, kinds: Iterable[Kind]) -> "Layout":
        ordered = sorted(set(kinds), key=lambda kind: (-int.from_bytes(kind.observed).bit_count(), kind))
        found = sorted({kind.label for kind in ordered}, key=str)
        check_group_count(needs, len(found))
        if len(ordered) > MAX_KINDS:
            raise DataError(
                "too-many-patterns", f"The limit is {MAX_KINDS:,} missingness patterns. Use fewer variables."
            )
        for label in needs.groups or ():
            if label not in found:
                message = f"No usable row has {needs.group} = {label!r}. Correct group_order, or leave it out."
                raise DataError("unknown-group", message, needs.group or "")
        return cls(needs, needs.groups or tuple(found), tuple(ordered))

    @cached_property
    def _places(self) -> dict[Kind, int]:
        return {kind: place for place, kind in enumerate(self.kinds)}

    def slots(self, kinds: Sequence[Kind]) -> Slots:
        group_of = tuple(self.labels.index(kind.label) for kind in kinds)
        return Slots(len(self.labels), len(self.kinds), group_of, tuple(self._places[kind] for kind in kinds))

    def census(self, tally: Tally, people: int) -> Census:
        """`people` is how many the holders have, analysed or not."""
        if not any(tally.units):
            raise no_rows(self.needs)
        for label, totals in zip(self.labels, tally.totals, strict=True):
            for name, total in zip(self.needs.variables, totals, strict=True):
                _check_varies(name, total, "" if label is None else f" of group {label!r}")
        pooled = [reduce(add, column) for column in zip(*tally.totals, strict=True)]
        centre = np.array([total.mean_from(0) for total in pooled])
        scale = np.sqrt([total.variance for total in pooled])
        groups = []
        for label, totals, clusters in zip(self.labels, tally.totals, tally.clusters, strict=True):
            spread = Spread(
                np.array([float(total.count) for total in totals]),
                np.array([total.mean_from(middle) for total, middle in zip(totals, centre, strict=True)]) / scale,
                np.array([total.variance for total in totals]) / scale**2,
            )
            groups.append(Group(label, self._strata(label, tally.units), spread, clusters))
        return Census(centre, scale, tuple(groups), people - sum(group.rows for group in groups))

    def _strata(self, label: str | None, units: Sequence[int]) -> Strata:
        kinds, counts = zip(
            *((kind, n) for kind, n in zip(self.kinds, units, strict=True) if kind.label == label), strict=True
        )
        bits = np.frombuffer(b"".join(kind.observed for kind in kinds), np.uint8).reshape(len(kinds), -1)
        return Strata(
            unpack(bits, len(self.needs.variables)), np.array([kind.size for kind in kinds]), np.array(counts)
        )


def check_group_count(needs: Needs, count: int) -> None:
    if count > MAX_GROUPS:
        message = f"{needs.group} has more than {MAX_GROUPS} different values, too many for a grouping column."
        raise DataError("too-many-groups", message, needs.group or "")


def no_rows(needs: Needs, cause: str = "") -> DataError:
    if needs.missing == "listwise":
        usual = 'No row has all of the model\'s variables. To use incomplete rows, set missing="fiml".'
    else:
        usual = "No row has its labels, all fixed x variables and at least one value."
    return DataError("no-usable-rows", f"There is no usable row. {cause or usual}")


def _check_varies(name: str, total: Total, where: str) -> None:
    if not total.count:
        raise DataError("empty-variable", f"{name} is missing in every usable row{where}. Leave it out.", name)
    if total.variance <= (_CONSTANT * total.mean_from(0)) ** 2:
        raise DataError("constant-variable", f"{name} is the same in every usable row{where}. Leave it out.", name)
