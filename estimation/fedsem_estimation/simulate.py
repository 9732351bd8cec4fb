"""Rows are drawn from a model here, so that an analysis can be rehearsed without data."""

from dataclasses import dataclass

import numpy as np

from fedsem_base.errors import ModelError
from fedsem_estimation.arrays import Floats
from fedsem_estimation.limits import MAX_GROUPS, MAX_SIMULATED, require_at_most
from fedsem_estimation.model.build import build_table
from fedsem_estimation.model.groups import stated_groups
from fedsem_estimation.model.ram import Ram
from fedsem_estimation.model.table import ParameterTable, Row
from fedsem_estimation.options import Options
from fedsem_estimation.ordinal.options import with_stated
from fedsem_estimation.ordinal.simulation import cut, with_unit_responses
from fedsem_estimation.syntax.statements import parse

_UNVALUED = {"=~": 0.8, "~": 0.3, "~~": 0.2, "~1": 0.0, "|": 0.0, "~*~": 1.0}
"""These values go to parameters that the text names without a value. Unnamed ones are 0, and variances 1."""


@dataclass(frozen=True)
class Simulation:
    names: tuple[str, ...]
    values: Floats
    labels: dict[str, list[str]]
    """Each row's `group` or `cluster`, if the model has them."""


def simulate(model: str, n: int, seed: int | None = None, cluster_size: int = 10) -> Simulation:
    """`n` normal rows for each group, from the model's fixed values and start() values."""
    if n < 1 or cluster_size < 1 or (seed or 0) < 0:
        raise ModelError("bad-option", "n and cluster_size must be at least 1, and the seed cannot be negative.")
    statements = parse(model)
    if statements.comparisons:
        raise statements.comparisons[0].left.position.error("bad-model", "to simulate, state values, not constraints.")
    groups = stated_groups(statements)
    require_at_most(len(groups), MAX_GROUPS, "groups")
    table = build_table(
        statements,
        with_stated(Options(fixed_x=False, parameterization="theta", composites=False), [statements]),
        groups or [None],
    )
    names = tuple(dict.fromkeys(column for name in table.variables for column in table.products.get(name, (name,))))
    require_at_most(n * sum(len(block.variables) for block in table.blocks), MAX_SIMULATED, "simulated values")
    random, values = np.random.default_rng(seed), np.zeros((table.groups, n, len(names)))
    cluster = np.arange(n) // cluster_size
    for index, block in enumerate(table.blocks):
        unit = cluster if block.level == "between" else np.arange(n)
        for name, column in _draw(table, index, unit[-1] + 1, random).items():
            values[block.group, :, names.index(name)] += cut(table, index, name, column)[unit]
    numbers = cluster + 1 + (cluster[-1] + 1) * np.arange(table.groups)[:, None]
    labels = {"cluster": numbers.ravel().astype(str).tolist()} if table.two_level else {}
    if table.groups > 1:
        labels["group"] = [label for label in groups for _ in range(n)]
    if clash := labels.keys() & set(names):
        raise ModelError("bad-model", f"The simulated {min(clash)} column has a variable's name. Rename the variable.")
    return Simulation(names, values.reshape(-1, len(names)), labels)


def _draw(table: ParameterTable, index: int, count: int, random: np.random.Generator) -> dict[str, Floats]:
    block = table.blocks[index]
    ram = with_unit_responses(table, index, _population(table, index))
    is_product = np.array([name in table.products for name in block.variables])
    eigenvalues, eigenvectors = np.linalg.eigh(ram.residual)
    if eigenvalues[0] < -1e-10 * max(eigenvalues[-1], 0):
        raise ModelError("bad-model", f"The stated variances and covariances{block.where} are impossible together.")
    root = eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
    inputs = (ram.intercept + random.standard_normal((count, len(root))) @ root) * ~is_product
    drawn = inputs @ ram.inv_i_minus_a.T
    # A column that appears only within products is standard normal.
    needed = (column for name in block.observed for column in table.products.get(name, (name,)))
    extra = dict.fromkeys(column for column in needed if column not in block.observed)
    columns = {name: random.standard_normal(count) for name in extra} | dict(zip(block.variables, drawn.T, strict=True))
    place, causes = {name: at for at, name in enumerate(block.variables)}, (ram.inv_i_minus_a != 0).sum(axis=1)
    products = [name for name in block.observed if name in table.products]
    # Each product is computed after those that affect its factors.
    products.sort(key=lambda name: max(causes[place[each]] if each in place else 0 for each in table.products[name]))
    for name in products:
        product = np.prod([columns[factor] for factor in table.products[name]], axis=0)
        drawn += np.outer(product, ram.inv_i_minus_a[:, place[name]])
    return {name: column for name, column in columns.items() if name not in (*products, *block.latent)}


def _population(table: ParameterTable, index: int) -> Ram:
    starts = {row.free: row.start for row in table.rows if row.start is not None}
    block, rows = table.blocks[index], table.rows[table.spans[index]]
    values = np.array([starts.get(row.free, _usual(row)) if row.value is None else row.value for row in rows])
    try:
        return Ram.of(table.cells[index], values, len(block.variables))
    except np.linalg.LinAlgError:
        raise ModelError("singular-paths", "The paths form a loop of gain 1. Change one of them.") from None


def _usual(row: Row) -> float:
    return 1.0 if row.is_variance else _UNVALUED[row.op] * row.user
