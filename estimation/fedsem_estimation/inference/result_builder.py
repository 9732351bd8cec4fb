"""One model's result, put together from its fit. Nothing more is asked of the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from platform import python_version

import numpy as np
import scipy

from fedsem_estimation.fitting.context import FitContext
from fedsem_estimation.inference.assessment import Assessment, Reference
from fedsem_estimation.inference.constraint_tests import score_tests, tied_rows, wald_test
from fedsem_estimation.inference.effects import Derived
from fedsem_estimation.inference.estimates import Estimates
from fedsem_estimation.inference.fit_warnings import about_clusters, about_data, about_draws, about_fit, rows_dropped
from fedsem_estimation.inference.measures import fit_measures
from fedsem_estimation.inference.modification import Candidates, fixed_or_absent, modification_indices
from fedsem_estimation.inference.moments import BlockMoments, fitted_matrices
from fedsem_estimation.inference.numbers import number
from fedsem_estimation.inference.reliability import reliabilities
from fedsem_estimation.inference.residual_tests import residual_tests
from fedsem_estimation.inference.slopes import simple_slopes
from fedsem_estimation.model.table import ParameterTable, Row
from fedsem_estimation.options import Options
from fedsem_estimation.result import (
    Constraint,
    DataSummary,
    FitWarning,
    GroupSummary,
    Matrix,
    Method,
    ModificationIndex,
    Parameter,
    ResultRecord,
    ScoreTest,
    SimpleSlope,
)
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.syntax.grammar import spell


@dataclass(frozen=True)
class ResultBuilder:
    model: Assessment
    reference: Reference
    context: FitContext
    summary: SampleSummary
    options: Options

    def result(self, text: str, warnings: list[FitWarning]) -> ResultRecord:
        model, context, options = self.model, self.context, self.options
        # These come first, since they need the most memory.
        indices = self._modification_indices(_freeable) if options.modification_indices else None
        graphs = self._derived.graphs
        return {
            "converged": model.fit.converged,
            "warnings": [
                *about_fit(model, self.reference, self._estimates),
                *about_draws(model.bootstrap),
                *warnings,
                *about_data(context, self.summary, options),
                *about_clusters(context, model.fit.iterate, self._blocks),
            ],
            "model": text,
            "options": options.model_dump(mode="json"),
            "method": self._method(),
            "variables": list(self._table.variables),
            "data": self._data(),
            "fit": self._measures(),
            "parameters": list(self._parameters()),
            "constraints": list(self._constraints()),
            "r2": self._estimates.r_squared(),
            "blocks": [block.report() for block in self._blocks],
            "versions": dict(_VERSIONS),
            "federation": None,
            "modification_indices": indices,
            "effects": [each for its in graphs for each in self._derived.effects(its)] if options.effects else None,
            "paths": [each for its in graphs for each in self._derived.paths(its)] if options.paths else None,
            "residuals": self._residuals() if options.residuals else None,
            "matrices": list(self._matrices()) if options.matrices else None,
            "bootstrap": model.bootstrap,
            "vcov": [self._estimates.covariance_matrix(model.vcov)] if options.vcov else None,
            "score_tests": self._score_tests() if options.score_tests else None,
            "wald": wald_test(self._estimates, model.vcov) if self._table.hypotheses else None,
            "reliability": list(reliabilities(self._estimates, self._blocks)) if options.reliability else None,
            "simple_slopes": self._slopes() if options.simple_slopes else None,
        }

    @property
    def _table(self) -> ParameterTable:
        return self.model.fit.iterate.structure.table

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates.of(self.model.fit.iterate, self.context.centre / self.context.scale)

    @cached_property
    def _derived(self) -> Derived:
        return Derived(self._estimates, self.model.vcov, self.options)

    @cached_property
    def _blocks(self) -> list[BlockMoments]:
        return BlockMoments.all_of(self.model.fit.iterate, self.context, self.reference.saturated)

    def _measures(self) -> dict[str, int | float | None]:
        is_scaled = self.context.estimator.scaled_test is not None
        found = fit_measures(self.model, self.reference, self.context, self._blocks, is_scaled)
        is_observed = self.context.estimator.information == "observed" and not self._table.two_level
        if self.options.mimic == "mplus" and is_observed and found["srmr"] is not None:
            rows = [each.subset.rows for each in self.context.groups]
            found["srmr"] = number(np.average([block.mplus_srmr() for block in self._blocks], weights=rows))
        return found

    def _modification_indices(self, candidates: Candidates) -> list[ModificationIndex]:
        return modification_indices(self.model, self._estimates, self.context, candidates)

    def _score_tests(self) -> list[ScoreTest]:
        return score_tests(self._modification_indices(tied_rows), self.model.fit.iterate, self.context.rows)

    def _residuals(self) -> list[Matrix]:
        return [*(each for block in self._blocks for each in block.residuals()), *self._residual_tests()]

    def _residual_tests(self) -> Iterator[Matrix]:
        return residual_tests(self.model, self._blocks)

    def _slopes(self) -> list[SimpleSlope]:
        return list(simple_slopes(self._estimates, self._blocks, self.model.vcov, self.options.confidence))

    def _method(self) -> Method:
        estimator = self.context.estimator
        return {
            "estimator": self.options.estimator,
            "information": estimator.information,
            "standard_errors": "bootstrap" if self.model.vcov.draws else estimator.standard_errors,
            "scaled_test": estimator.scaled_test,
            "meanstructure": self._table.meanstructure,
            "status": self.model.fit.status,
            "iterations": self.model.fit.iterations,
        }

    def _data(self) -> DataSummary:
        groups: list[GroupSummary] = []
        for subset in (each.subset for each in self.context.groups):
            is_fiml = self.options.is_fiml
            observed = subset.people.observed
            groups.append(
                {
                    "label": subset.group.label,
                    "rows": subset.rows,
                    "clusters": subset.group.clusters or None,
                    "patterns": len({row.tobytes() for row in observed[observed.any(axis=1)]}) if is_fiml else None,
                    "coverage": (subset.pairs / subset.rows).tolist() if is_fiml else None,
                }
            )
        dropped = rows_dropped(self.context, self.summary)
        attrition = self.summary.attrition
        return {
            "rows_used": self.context.rows,
            "rows_dropped": dropped,
            "rows_filtered": attrition.filtered,
            "rows_protected": attrition.protected,
            "cells_blanked": attrition.blanked,
            "groups": groups,
            "icc": self._icc(),
        }

    def _icc(self) -> dict[str, float | None] | None:
        table, found = self._table, dict[str, float | None]()
        for moments, group in zip(self.reference.saturated.moments, self.summary.groups, strict=True):
            if moments.within is None:
                return None
            shares = moments.covariance.diagonal() / (moments.covariance + moments.within).diagonal()
            where = "" if group.label is None else f" (group {group.label})"
            found |= {
                f"{name}{where}": number(share)
                for name, share in zip(table.variables, shares, strict=True)
                if name in table.both_levels
            }
        return found

    def _parameters(self) -> Iterator[Parameter]:
        table = self._table
        vcov = self.model.vcov
        reported = self._estimates.rows.report(vcov, self.options.confidence, vcov.draws.values if vcov.draws else None)
        for row, estimate in zip(table.rows, reported, strict=True):
            if estimate["se"] is None and any(pairs.any() for pairs in self.context.unseen):
                estimate.update({"est": None, "std_lv": None, "std_all": None})  # No data bear on it.
            if not table.blocks[row.block].is_unreported(row):
                yield {**table.named(row), "label": row.label, "free": row.free >= 0, **estimate}
        defined = zip(table.definitions.items(), self._derived.definitions(), strict=True)
        for (name, expression), estimate in sorted(defined, key=lambda each: each[0][1].position):
            sides = {"lhs": name, "op": ":=", "rhs": spell(expression), "group": None, "level": None}
            yield {**sides, "label": name, "free": False, **estimate}  # type: ignore[typeddict-item]

    def _constraints(self) -> Iterator[Constraint]:
        vcov = self.model.vcov
        for each, slack, active in zip(self._table.comparisons, vcov.slack, vcov.active, strict=False):
            left, right = spell(each.left), spell(each.right)
            yield {"lhs": left, "op": each.op, "rhs": right, "slack": number(slack), "active": bool(active)}

    def _matrices(self) -> Iterator[Matrix]:
        for part in self.model.fit.iterate.structure.parts:
            yield from fitted_matrices(
                part, (self._estimates.rows.value / self._table.gains)[part.rows], self._table.meanstructure
            )


_VERSIONS = {
    "fedsem": version("fedsem"),
    "python": python_version(),
    "numpy": np.__version__,
    "scipy": scipy.__version__,
}


def _freeable(table: ParameterTable, block: int) -> Iterator[Row]:
    return (row for row in fixed_or_absent(table, block) if not table.blocks[block].is_about_part(row))
