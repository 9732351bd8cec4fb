"""Models on the same variables share a context: the objectives, the saturated fit and the baseline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import assert_never

import numpy as np
from msgspec import structs

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Bools, Floats
from fedsem_estimation.estimators import Discrepancy, Estimator
from fedsem_estimation.fitting.optimizer import LEEWAY, MAX_ASKED_TRIALS, maximize
from fedsem_estimation.fitting.sample import GroupData
from fedsem_estimation.fitting.saturated import DefiniteProblem, SaturatedProblem, pack
from fedsem_estimation.linear import equilibrate, is_positive_definite
from fedsem_estimation.model.structure import join
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.objectives.least_squares import GlsObjective, MomentList, WlsObjective
from fedsem_estimation.objectives.objective import LOG_TWO_PI, Objective, ObjectiveValue, SufficientStatistics
from fedsem_estimation.statistics.higher_moments import ScoreProducts
from fedsem_estimation.statistics.precision import Moments
from fedsem_estimation.statistics.queries import MomentDerivatives
from fedsem_estimation.statistics.tasks import Task, run, together

_MOMENT_PRECISION = 7e-7
"""A variance's standard error is √(2/n) of it, so this leaves it within 10⁻⁶ of its size."""


@dataclass(frozen=True)
class Saturated:
    evaluations: list[ObjectiveValue]
    converged: bool

    @property
    def value(self) -> float:
        return sum(evaluation.value for evaluation in self.evaluations)

    @property
    def moments(self) -> list[Moments]:
        return [evaluation.moments for evaluation in self.evaluations]


@dataclass(frozen=True)
class FitContext:
    table: ParameterTable
    """Any of the models' tables serves here, since they agree in their variables."""
    centre: Floats
    scale: Floats
    groups: list[GroupData]
    objectives: list[Objective]
    initial: list[Moments]
    estimator: Estimator

    @classmethod
    def of(
        cls, table: ParameterTable, centre: Floats, scale: Floats, groups: list[GroupData], estimator: Estimator
    ) -> Task["FitContext"]:
        initial = [each.initial for each in groups]
        context = cls(table, centre, scale, groups, [each.objective for each in groups], initial, estimator)
        match estimator.discrepancy:
            case Discrepancy.ML:
                return context
            case Discrepancy.GLS:
                objectives: list[GlsObjective] | list[WlsObjective]
                objectives = [GlsObjective(context._unbiased(index)) for index in range(len(groups))]
            case Discrepancy.WLS:
                objectives = yield from together(context._wls(index) for index in range(len(groups)))
            case Discrepancy.DWLS | Discrepancy.ULS:
                raise AssertionError("These are fitted to vectors of statistics.")
            case unhandled:
                assert_never(unhandled)
        initial = [Moments(each.sample.mean, each.sample.covariance) for each in objectives]
        return replace(context, objectives=list(objectives), initial=initial)

    @cached_property
    def rows(self) -> int:
        return sum(each.subset.rows for each in self.groups)

    @property
    def is_exact(self) -> bool:
        return all(each.is_exact for each in self.groups)

    @property
    def is_unbiased(self) -> bool:
        """Whether each group counts as one row fewer than it has."""
        return not self.estimator.is_likelihood or any(each.is_wishart for each in self.groups)

    def lacks_x(self, group: int) -> bool:
        """Whether some of a single-level group's rows lack a fixed x."""
        subset = self.groups[group].subset
        return not self.table.two_level and bool((subset.pairs.diagonal() < subset.rows)[self.is_fixed_x(group)].any())

    @property
    def needs_saturated_x(self) -> bool:
        """Whether the moments of some fixed x have no closed form, so that the models wait for the saturated fit."""
        fixed_x = {name for block in self.table.blocks for name in block.fixed_x}
        return bool(self.table.both_levels & fixed_x) or any(map(self.lacks_x, range(len(self.groups))))

    @cached_property
    def unseen(self) -> list[Bools]:
        """For each group, the pairs of variables that no row has together."""
        return [each.subset.pairs == 0 for each in self.groups]

    def is_fixed_x(self, block: int) -> Bools:
        return np.isin(self.table.variables, self.table.blocks[block].fixed_x)

    def modelled(self, group: int) -> MomentList:
        """List a single-level group's moments, without those of the fixed x and of pairs never observed together."""
        is_x = self.is_fixed_x(group)
        return MomentList.of(~is_x & self.table.meanstructure, ~np.outer(is_x, is_x) & ~self.unseen[group])

    def moment_lists(self, group: int) -> dict[int, MomentList]:
        """List the moments that a group's model has to explain, for each of its blocks."""
        if not self.table.two_level:
            return {group: self.modelled(group)}
        names, found = self.table.variables, {}
        for index in self.table.members[group]:
            block, is_x = self.table.blocks[index], self.is_fixed_x(index)
            is_its, is_within = np.isin(names, block.observed), block.level == "within"
            has_mean = is_its & ~is_x & ~(np.isin(names, list(self.table.both_levels)) & is_within)
            found[index] = MomentList.of(has_mean, np.outer(is_its, is_its) & ~np.outer(is_x, is_x))
        return found

    def moment_directions(self, group: int) -> MomentDerivatives:
        """Return a direction for each moment of `moment_lists`."""
        if not self.table.two_level:
            return self.modelled(group).directions()
        lists = [(self.table.blocks[index].level == "within", its) for index, its in self.moment_lists(group).items()]
        return join([structs.replace(its.directions(), within=np.full(len(its), within)) for within, its in lists])

    def prediction(self, group: int) -> Floats | None:
        """The matrix that takes a complete row's deviations to what its fixed x predict of them."""
        is_x, covariance = self.is_fixed_x(group), self.initial[group].covariance
        if not is_x.any():
            return None
        matrix = np.zeros_like(covariance)
        matrix[is_x] = np.linalg.solve(covariance[np.ix_(is_x, is_x)], covariance[is_x])
        return matrix

    def saturate(self) -> Task[Saturated]:
        fits = yield from together(self._saturate(index) for index in range(len(self.groups)))
        return Saturated([evaluation for evaluation, _ in fits], all(converged for _, converged in fits))

    def _saturate(self, index: int) -> Task[tuple[ObjectiveValue, bool]]:
        data, initial = self.groups[index], self.initial[index]
        if data.is_exact:
            evaluation = yield from (data.surrogate if self.estimator.is_likelihood else self.objectives[index]).at(
                initial
            )
            assert evaluation is not None
            return evaluation, True
        # At two levels, the first mask is of the covariances between clusters, and the second of those within.
        blocks = [self.table.blocks[block] for block in reversed(self.table.members[index])]
        masks = [np.outer(*[np.isin(self.table.variables, block.observed)] * 2) for block in blocks]
        free = np.concatenate([np.ones(len(initial.mean), bool), *(mask.ravel() for mask in masks)])
        informed = free.copy()
        informed[-self.unseen[index].size :] &= ~self.unseen[index].ravel()
        # Moments that no estimate or scaled test rests on are wanted to a share of their size, not of their errors.
        fewest = data.subset.pairs[~self.unseen[index]].min()
        is_used = self.needs_saturated_x or self.estimator.scaled_test
        leeway = LEEWAY if is_used else max(LEEWAY, _MOMENT_PRECISION * np.sqrt(fewest))
        problem = SaturatedProblem(data.objective, data.subset.rows, len(initial.mean), informed, free, leeway)
        start = yield from problem.evaluate(pack(initial))
        if start is None:
            raise DataError("collinear-variables", "Some variables are almost linear functions of others. Drop one.")
        solution = yield from maximize(problem, start, MAX_ASKED_TRIALS)
        if self.table.two_level and not solution.converged:
            # With an indefinite covariance between clusters, the likelihood need not have a maximum.
            definite = DefiniteProblem(data.objective, data.subset.rows, len(initial.mean), informed, free)
            solution = yield from maximize(definite, start, MAX_ASKED_TRIALS)
        return solution.iterate.evaluation, solution.converged

    @property
    def has_closed_baseline(self) -> bool:
        """Whether the baseline's estimates are the initial moments. They are, unless what covaries in it has blanks."""
        if self.table.two_level or self.table.blocks[0].auxiliary or not self.estimator.is_likelihood:
            return False
        return all(
            data.is_exact or data.subset.strata.observed[:, np.isin(self.table.variables, block.covarying)].all()
            for block, data in zip(self.table.blocks, self.groups, strict=True)
        )

    def baseline_value(self) -> float:
        """The baseline's log-likelihood, where it has a closed form."""
        value = 0.0
        for block, data, sample in zip(self.table.blocks, self.groups, self.initial, strict=True):
            is_x = np.array([name in block.covarying for name in self.table.variables])
            is_free = (is_x[:, None] & is_x) | np.eye(len(is_x), dtype=bool)
            evaluation = run(data.surrogate.at(Moments(sample.mean, sample.covariance * is_free)))
            assert evaluation is not None
            value += evaluation.value
            if not data.is_exact:  # The surrogate counts each blank as an average cell of its variable.
                blanks = data.subset.rows - data.subset.pairs.diagonal()
                value += float(blanks @ (LOG_TWO_PI + np.log(sample.covariance.diagonal()) + 1)) / 2
        return value

    def _unbiased(self, index: int) -> SufficientStatistics:
        count, initial = self.groups[index].subset.rows, self.initial[index]
        return SufficientStatistics(count - 1, initial.mean, initial.covariance * count / (count - 1))

    def _wls(self, index: int) -> Task[WlsObjective]:
        subset, initial, sample = self.groups[index].subset, self.initial[index], self._unbiased(index)
        count = subset.rows
        moments, prediction = self.modelled(index), self.prediction(index)
        given = 0 if prediction is None else prediction.T @ initial.covariance @ prediction
        excess = initial.covariance - given - np.eye(len(initial.mean))
        query = ScoreProducts(
            group=index,
            point=subset.point(Moments(initial.mean, np.eye(len(initial.mean)))),
            directions=subset.directions(moments.directions()),
            prediction=None if prediction is None else subset.matrix(prediction),
            centre=moments.read(0 * initial.mean, excess),
        )
        scaled, factor = equilibrate((yield [query])[0].products / count)
        if not is_positive_definite(scaled, 1e-10):
            message = f"WLS cannot weight {len(moments)} moments from these {count} rows: their covariance is singular."
            raise DataError("singular-weights", f"{message} Use MLM or MLR.")
        return WlsObjective(sample, moments, (count - 1) * np.linalg.inv(scaled) * np.outer(factor, factor))
