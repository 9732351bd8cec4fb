"""What can be said of a model without data: its degrees of freedom, and whether it is locally identified."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from fedsem_base.errors import ModelError
from fedsem_estimation.arrays import Floats
from fedsem_estimation.linear import equilibrate, lengths, null_space, rank, traces, unit_rows
from fedsem_estimation.model.formulas import Constraints
from fedsem_estimation.model.projection import Projector
from fedsem_estimation.model.structure import Structure, gather
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.ordinal.responses import ResponseStructure
from fedsem_estimation.result import CheckRecord, FitWarning


@dataclass(frozen=True)
class Diagnosis:
    table: ParameterTable
    equalities: int
    """How many of the == constraints are independent."""
    unidentified: list[str]

    @classmethod
    def of(cls, table: ParameterTable) -> "Diagnosis":
        """Judge identification by the Jacobian's rank at random parameters, which is its rank almost everywhere."""
        if table.unrotated:
            return replace(cls.of(table.unrotated), table=table)
        structure = Structure.of(table, _plausible_scale(table))
        structure = ResponseStructure.around(structure) if table.thresholds else structure
        equalities = tuple(each for each in table.comparisons if each.op == "==")
        if len(equalities) < len(table.comparisons):
            _random_parameters(Constraints(structure))  # This only checks feasibility: it may end on a bound.
            structure = replace(structure, table=replace(table, comparisons=equalities))
        constraints = Constraints(structure)
        free = _random_parameters(constraints)
        products, factor = equilibrate(_jacobian_products(structure, free))
        normals = constraints.at(free)[1] * factor
        if equalities:
            held = unit_rows(normals)
            products += held.T @ held
        return cls(table, rank(normals), table.spell_free(involved(null_space(products, 1e-12))))

    @property
    def npar(self) -> int:
        return (self.table.unrotated or self.table).size - self.equalities

    @property
    def warnings(self) -> list[FitWarning]:
        stated = sum(each.op == "==" for each in self.table.comparisons)
        message = f"Only {self.equalities} of the {stated} equality constraints count: the others are redundant."
        redundant: list[FitWarning] = [{"code": "redundant-constraints", "message": message}]
        return [*self.table.warnings, *(redundant if self.equalities < stated else ())]

    def require_identified(self) -> None:
        if self.unidentified:
            df = self.table.moments - self.npar
            count = f" It has {self.npar} free parameters for {self.table.moments} moments." if df < 0 else ""
            is_far = any(row.op == "=~" and abs(row.value or 0) > 100 for row in self.table.rows)
            centre = " If the fixed loadings are times such as calendar years, count them from the first."
            raise ModelError(
                "not-identified",
                f"The model is not identified.{count} No data could determine {listed(self.unidentified)}. "
                f"Fix or drop some of these; each factor needs a fixed loading or variance.{centre * is_far}",
            )

    def report(self, text: str) -> CheckRecord:
        table = self.table
        return {
            "model": text,
            "identified": not self.unidentified,
            "unidentified": self.unidentified,
            "recursive": is_recursive(table),
            "observed": list(table.variables),
            "latent": list(dict.fromkeys(name for block in table.blocks for name in block.latent)),
            "moments": table.moments,
            "npar": self.npar,
            "df": table.moments - self.npar,
            "parameters": [
                {**table.named(row), "label": row.label, "free": row.free >= 0, "value": row.value, "user": row.user}
                for row in table.rows
                if row.lhs not in table.blocks[row.block].parts
            ],
            "warnings": self.warnings,
        }


def involved(null: Floats) -> set[int]:
    """The coordinates that take part in these null vectors."""
    return set(np.flatnonzero(lengths(null) > 1e-4).tolist()) if null.size else set()


def listed(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def is_recursive(table: ParameterTable) -> bool:
    """Whether no chain of paths leads back to where it began."""
    sorter: TopologicalSorter[tuple[int, str]] = TopologicalSorter()
    for row in table.rows:
        if row.op in ("=~", "~") and row.value != 0:
            sorter.add((row.block, row.cell[0]), (row.block, row.cell[1]))
    try:
        sorter.prepare()
    except CycleError:
        return False
    return True


def _plausible_scale(table: ParameterTable) -> Floats:
    """Find standard deviations of the observed variables that bring the fixed paths and variances nearest to 1."""
    sizes = np.abs(table.fixed) * np.concatenate([cells.is_path | cells.is_variance for cells in table.cells])
    (fixed,) = sizes.nonzero()
    sizes = sizes[fixed]
    if ((sizes > 0.01) & (sizes < 100)).all() or table.thresholds:
        return np.ones(len(table.variables))
    names = dict.fromkeys((*table.variables, *(name for block in table.blocks for name in block.latent)))
    place = {name: index for index, name in enumerate(names)}
    powers = np.zeros((len(fixed), len(place)))
    for line, row in zip(powers, (table.rows[index] for index in fixed), strict=True):
        line[place[row.cell[0]]] += 1
        line[place[row.cell[1]]] += 1 if row.is_variance else -1
    return np.exp(np.linalg.lstsq(powers, np.log(sizes))[0][: len(table.variables)])


def _random_parameters(constraints: Constraints) -> Floats:
    """Draw parameters that meet the constraints, with variances that outweigh the covariances and small paths."""
    table, random = constraints.structure.table, np.random.default_rng(0)
    rows = [row for row in table.rows if row.op in ("~", "~~")]
    siblings = Counter((row.block, row.lhs, row.op) for row in rows)
    size = np.ones(table.size + 1)
    for row in rows:
        if not row.is_variance:
            size[row.free] = 0.7 / siblings[row.block, row.lhs, row.op] ** 0.5
    for attempt in range(10):
        free = size[:-1] * random.uniform(0.5, 1, table.size) * (random.normal(size=table.size) if attempt else 1)
        restored = Projector(constraints, np.eye(table.size if len(constraints) else 0)).restore(free)
        if restored is not None:
            return restored
    raise ModelError("infeasible-constraints", "No values meet all the constraints. Look for two that contradict.")


def _jacobian_products(structure: Structure, free: Floats) -> Floats:
    if isinstance(structure, ResponseStructure):
        return structure.jacobian_products(free)
    values = structure.values(free)
    for index in structure.table.exogenous:
        row = structure.table.rows[index]
        values[index] = 1 if row.is_variance else np.sin(index + 1) / (1 if row.op == "~1" else structure.width)
    with np.errstate(all="ignore"):
        try:
            rams = structure.rams(values)
        except np.linalg.LinAlgError:
            raise ModelError("singular-paths", "The fixed paths form a loop of gain 1. Change one of them.") from None
        jacobians, matrices = structure.jacobians(rams), []
        for moments, jacobian in zip(structure.implied_moments(rams), jacobians, strict=True):
            directions = jacobian.directions
            weight = np.diag(equilibrate(moments.reference)[1] ** 2)
            same_level = True if directions.within is None else directions.within == directions.within[:, None]
            matrices.append(traces(directions, weight) * same_level + directions.mean @ weight @ directions.mean.T)
        products = gather(matrices, [jacobian.parameter for jacobian in jacobians], len(free))
    if not np.isfinite(products).all():
        raise ModelError("extreme-values", "The fixed values are too extreme to compute with. Rescale them.")
    return products
