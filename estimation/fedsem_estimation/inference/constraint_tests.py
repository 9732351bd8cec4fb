"""Score tests of the equalities that a model has, and the Wald test of those that it might have."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.covariance import ParameterCovariance
from fedsem_estimation.inference.estimates import Estimates
from fedsem_estimation.inference.measures import upper_tail
from fedsem_estimation.inference.numbers import number
from fedsem_estimation.linear import equilibrate
from fedsem_estimation.model.formulas import define
from fedsem_estimation.model.table import ParameterTable, Row
from fedsem_estimation.result import ModificationIndex, ScoreTest, WaldTest
from fedsem_estimation.syntax.expressions import Dual, evaluate
from fedsem_estimation.syntax.grammar import spell


def tied_rows(table: ParameterTable, block: int) -> Iterator[Row]:
    """Yield the block's rows that are held equal to an earlier row."""
    first = {row.free: row for row in reversed(table.rows)}
    return (row for row in table.rows[table.spans[block]] if row.free >= 0 and first[row.free] is not row)


def score_tests(released: Iterable[ModificationIndex], iterate: ModelIterate, rows: int) -> list[ScoreTest]:
    """Test each tied row, whose modification index is given, and each `==`. The largest statistic comes first."""
    found: list[ScoreTest] = []
    for index in released:
        found.append(
            ScoreTest(
                lhs=index["lhs"], op=index["op"], rhs=index["rhs"], group=index["group"], level=index["level"],
                x2=index["mi"], df=1, pvalue=upper_tail(index["mi"], 1),
                epc=None if index["op"] == "<~" else index["epc"],
            )
        )  # fmt: skip
    return sorted([*found, *_of_constraints(iterate, rows)], key=lambda test: -test["x2"])


def _of_constraints(iterate: ModelIterate, rows: int) -> Iterator[ScoreTest]:
    """A constraint that only identifies the model, or that follows from others, has no test."""
    table, information = iterate.structure.table, iterate.expected_information()
    whole = ParameterCovariance.of(iterate, information, rows)
    for index, (left, op, right) in enumerate(table.comparisons):
        if op != "==":
            continue
        others = replace(table, comparisons=table.comparisons[:index] + table.comparisons[index + 1 :])
        freed = structs.replace(iterate, structure=replace(iterate.structure, table=others))
        vcov = ParameterCovariance.of(freed, information, rows)
        if vcov.equalities < whole.equalities and vcov.null.shape == whole.null.shape:
            x2 = max(float(iterate.gradient @ vcov.covariance @ iterate.gradient), 0.0)
            yield ScoreTest(
                lhs=spell(left), op="==", rhs=spell(right), group=None, level=None,
                x2=x2, df=1, pvalue=upper_tail(x2, 1), epc=None,
            )  # fmt: skip


def wald_test(estimates: Estimates, vcov: ParameterCovariance) -> WaldTest:
    """The test uses the fit's own covariance, robust or not. Constraints that repeat others are counted once."""
    table, raw = estimates.iterate.structure.table, estimates.rows
    names = {name for each in table.hypotheses for name in each.left.names | each.right.names}
    known = define(table, lambda row: Dual(raw.value[row], raw.jacobian[row]), names)
    gaps, jacobian = np.zeros(len(table.hypotheses)), np.zeros((len(table.hypotheses), table.size))
    for index, each in enumerate(table.hypotheses):
        left, right = evaluate(each.left, known), evaluate(each.right, known)
        gaps[index], jacobian[index] = left.value - right.value, left.gradient - right.gradient
    errors = vcov.errors(jacobian)
    if not np.isfinite(gaps + errors).all():
        return {"stat": None, "df": len(gaps), "pvalue": None}
    jacobian *= (errors > 0)[:, None]
    scaled, factor = equilibrate(vcov.among(jacobian))
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    along, is_tested = (gaps * factor) @ eigenvectors, eigenvalues > 1e-10
    is_contradictory = (np.abs(along[~is_tested]) > 1e-6 * (1 + np.abs(along).max())).any()
    stat = np.nan if is_contradictory or not is_tested.any() else (along**2)[is_tested] @ (1 / eigenvalues[is_tested])
    df = int(is_tested.sum())
    return {"stat": number(stat), "df": df, "pvalue": number(upper_tail(stat, df))}
