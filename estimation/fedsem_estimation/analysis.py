"""An analysis is one or more models with their options. This module takes it from text to results."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
from msgspec import structs

from fedsem_base.errors import DataError, FedsemError, ModelError
from fedsem_estimation.compare import compare
from fedsem_estimation.fitting.context import FitContext
from fedsem_estimation.fitting.sample import SampleStatistics, ask_sample_statistics, single_level
from fedsem_estimation.fitting.two_level_sample import ask_two_level_statistics, two_level
from fedsem_estimation.inference.assessment import Inference
from fedsem_estimation.inference.effects import drawn_quantities
from fedsem_estimation.inference.fit_warnings import about_hidden
from fedsem_estimation.inference.residual_tests import ResidualErrors
from fedsem_estimation.inference.result_builder import ResultBuilder
from fedsem_estimation.inference.withheld import settled
from fedsem_estimation.limits import MAX_MODELS, MAX_SIMULATED, require_at_most
from fedsem_estimation.memory import require_memory
from fedsem_estimation.model import categories
from fedsem_estimation.model.check import Diagnosis
from fedsem_estimation.model.specification import Specification
from fedsem_estimation.model_needs import context_key, needs_of_models
from fedsem_estimation.options import Equality, Options
from fedsem_estimation.ordinal import invariance
from fedsem_estimation.ordinal.fits import fit_alike
from fedsem_estimation.ordinal.needs import numbers_asked, with_declared
from fedsem_estimation.ordinal.options import with_stated
from fedsem_estimation.ordinal.released import ReleasedVectors
from fedsem_estimation.ordinal.responses import layout_of
from fedsem_estimation.ordinal.rows import stated_terms
from fedsem_estimation.ordinal.sources import AskedVectors, OrdinalSource
from fedsem_estimation.resampling.bootstrap import Bootstrap
from fedsem_estimation.result import CheckRecord, CheckSetRecord, FitWarning, ResultRecord, ResultSetRecord
from fedsem_estimation.statistics.source import StatisticsSource
from fedsem_estimation.statistics.subset import VariableSubset
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.statistics.tasks import Task, run, together

_INVARIANCE: dict[str, tuple[Equality, ...]] = {
    "configural": (),
    "metric": ("loadings",),
    "scalar": ("loadings", "intercepts"),
    "strict": ("loadings", "intercepts", "residuals"),
}


def check(model: str | Mapping[str, str], options: Options) -> CheckRecord | CheckSetRecord:
    """Check the models without data. Unlike `Analysis`, this reports a model that is not identified."""
    return _checks(_specify(model, options))


class Analysis:
    """An analysis checks its models when it is made. They share the same rows and the same statistics."""

    _megabytes = float("inf")
    _undeclared: Collection[str] = ()

    def __init__(self, model: str | Mapping[str, str], options: Options, products: Collection[str] = ()) -> None:
        """`products` are those that the statistics already have, under these names."""
        self._models = _specify(model, options, products)
        self.options = options = with_stated(options, (each.statements for each in self._models.values()))
        for name, specification in self._models.items():
            with _naming(name):
                if not stated_terms(specification.statements):  # The data may show more thresholds than it names.
                    _require_fit_to_run(specification.assumed, options)
        self._tables = [each.assumed.table for each in self._models.values()]
        self.needs = needs_of_models(self._tables, options)
        self.columns: Collection[str] = ()
        """The caller may name all the columns that the data have, so that a factor which hides one is noticed."""
        self.declare({})

    def declare(self, levels: Mapping[str, tuple[str, ...]]) -> None:
        """Take the custodians' levels for the ordinal variables. They settle how many numbers may be asked for."""
        if self.needs.ordered:
            layouts, needs = map(layout_of, self._tables), with_declared(self.needs, levels)
            forms = list(dict.fromkeys((each.variables, each.covariates) for each in layouts))
            self.needs = structs.replace(needs, higher_moments=numbers_asked(needs, forms))

    def declare_categories(self, levels: Mapping[str, tuple[str, ...]]) -> None:
        """Take the custodians' categories, with any declared levels, and refuse a slope on more than two."""
        predictors = categories.with_slopes(self._tables, self.options)
        sloped = {name: its for name, its in levels.items() if name in predictors}
        categories.require_two_levels(sloped, self.needs.variables)
        self._undeclared = [name for name, its in sloped.items() if not its]

    @property
    def endogenous(self) -> set[str]:
        blocks = [block for table in self._tables for block in table.blocks]
        return {name for block in blocks for name in block.observed if name not in block.exogenous}

    def check(self) -> CheckRecord | CheckSetRecord:
        return _checks(self._models)

    def limit_memory(self, megabytes: float) -> None:
        """Refuse to take more than this: now if that is evident, or else once the groups are known."""
        self._megabytes = megabytes
        require_memory((each.assumed.table for each in self._models.values()), self.options, megabytes)

    def run(self, statistics: StatisticsSource | ReleasedVectors) -> ResultRecord | ResultSetRecord:
        source = None if isinstance(statistics, ReleasedVectors) else statistics
        estimator = self.options.resolve_estimator(self.needs.two_level)
        withholds = statistics.summary.is_rationed and estimator.is_diagonal and estimator.scaled_test is not None
        asked = AskedVectors(statistics.summary, self.needs, withholds)
        ordinal = statistics if isinstance(statistics, ReleasedVectors) else asked
        # Trial parameters may overflow, and undefined numbers are NaN until they are reported as None.
        with np.errstate(all="ignore"):
            results = run(self._fit(statistics.summary, ordinal), source)
        for result in results.values():
            result["warnings"] += about_hidden(result, self.columns)
        if "" in results:
            return results[""]
        try:
            return {"results": results, "comparison": compare(results), "warnings": []}
        except FedsemError as error:
            return {"results": results, "comparison": None, "warnings": [{"code": error.code, "message": str(error)}]}

    def _fit(self, summary: SampleSummary, ordinal: OrdinalSource) -> Task[dict[str, ResultRecord]]:
        alike: dict[Hashable, dict[str, Diagnosis]] = defaultdict(dict)
        summary.require_variation(self.needs.variables)
        categories.require_two_codes(self._undeclared, self.needs.variables, summary)
        self._require_groups(summary)
        labels, levels = [group.label for group in summary.groups], (yield from ordinal.levels())
        thresholds = {name: len(values) - 1 for name, values in levels.items()}
        is_sequence = self.options.invariance and thresholds
        specified = invariance.testable(self._models, labels, thresholds) if is_sequence else self._models
        for name, specification in specified.items():
            with _naming(name):
                diagnosis = specification.for_groups(labels, thresholds)
                _require_fit_to_run(diagnosis, self.options)
            alike[context_key(diagnosis.table)][name] = diagnosis
        require_memory((each.table for some in alike.values() for each in some.values()), self.options, self._megabytes)
        once = self.options.evaluation == "once"
        samples = yield from together(
            ask_two_level_statistics(index, group, self.needs.is_personal)
            if self.needs.two_level
            else ask_sample_statistics(index, group, once)
            for index, group in enumerate(summary.groups)
            if not self.needs.ordered
        )
        vectors = partial(ordinal.vectors, levels=levels)
        found = yield from together(
            fit_alike(models, specified, self.needs, summary, samples, vectors)
            if thresholds or self.options.resolve_estimator(self.needs.two_level).is_diagonal
            else self._fit_alike(models, summary, samples)
            for models in alike.values()
        )
        results = {name: result for some in found for name, result in some.items()}
        return {name: results[name] for name in specified}

    def _fit_alike(
        self, models: dict[str, Diagnosis], summary: SampleSummary, samples: list[SampleStatistics]
    ) -> Task[dict[str, ResultRecord]]:
        tables = [diagnosis.table for diagnosis in models.values()]
        table, needs, estimator = tables[0], self.needs, self.options.resolve_estimator(self.needs.two_level)
        chosen = np.array(needs.positions(table.variables))
        subsets = (
            VariableSubset(index, group, chosen, needs.is_personal) for index, group in enumerate(summary.groups)
        )
        groups = [
            two_level(subset, sample, table) if needs.two_level else single_level(subset, sample, table.variables)
            for subset, sample in zip(subsets, samples, strict=True)
        ]
        groups = [each.as_wishart() for each in groups] if self.options.likelihood == "wishart" else groups
        context = yield from FitContext.of(table, summary.centre[chosen], summary.scale[chosen], groups, estimator)
        reference, assessments = yield from Inference(context, summary.is_rationed).assess(tables)
        if self.options.draws:
            assessments = yield from Bootstrap(context, reference, self.options).assess(assessments)
        if self.options.residuals and not (summary.is_rationed and estimator.scaled_test):
            assessments = yield from ResidualErrors(context, reference.saturated).assess(assessments)
        results = []
        for (name, diagnosis), assessment in zip(models.items(), assessments, strict=True):
            model = self._models[name]
            builder = partial(ResultBuilder, assessment, reference, context, summary, model.options)
            results.append(settled(assessment.vcov, partial(_result, builder, model.text, diagnosis.warnings)))
        return dict(zip(models, (yield from together(results)), strict=True))

    def _require_groups(self, summary: SampleSummary) -> None:
        options = self.options
        if len(summary.groups) == 1 and (options.invariance or options.group_equal):
            raise DataError("one-group", f"{options.group} has only one group, so there is nothing to hold equal.")
        if options.cluster and min(group.clusters for group in summary.groups) < 2:
            raise DataError("too-few-clusters", f"{options.cluster} must have several clusters, in every group.")


def _result(builder: Callable[[], ResultBuilder], text: str, warnings: list[FitWarning]) -> ResultRecord:
    return builder().result(text, warnings)


def _specify(
    model: str | Mapping[str, str], options: Options, products: Collection[str] = ()
) -> dict[str, Specification]:
    """Return the models by name. A lone model's name is empty."""
    if isinstance(model, Mapping):
        if options.invariance:
            raise ModelError("bad-option", "invariance makes its own sequence of models, so it takes only one.")
        if not model or not all(isinstance(name, str) and name for name in model):
            raise ModelError("bad-model", "Give at least one model, and give each a name.")
        require_at_most(len(model), MAX_MODELS, "models in one analysis")
        found = {}
        for name, text in model.items():
            with _naming(name):
                found[name] = Specification.of(text, options, products)
            products = {*products, *(each.text for each in found[name].statements.spellings.values())}
        return found
    lone = Specification.of(model, options, products)
    options = lone.options
    if not options.invariance:
        return {"": lone}
    found = {}
    is_ordinal = bool(options.ordered and lone.assumed.table.thresholds)
    for name, equal in (invariance.STEPS if is_ordinal else _INVARIANCE).items():
        group_equal = tuple(dict.fromkeys(options.group_equal + equal))
        update = {"invariance": False, "meanstructure": True, "group_equal": group_equal}
        update |= {"parameterization": "theta"} if is_ordinal and "residuals" in equal else {}
        found[name] = Specification(lone.text, options.model_copy(update=update), lone.statements)
    return found


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Say which of several models an error is about."""
    try:
        yield
    except FedsemError as error:
        if not name:
            raise
        raise type(error)(error.code, f"Model {name!r:.80}: {error}", error.subject) from None


def _checks(models: dict[str, Specification]) -> CheckRecord | CheckSetRecord:
    checks = {}
    for name, specification in models.items():
        with _naming(name):
            checks[name] = specification.assumed.report(specification.text)
    return checks.get("") or {"checks": checks}


def _require_fit_to_run(diagnosis: Diagnosis, options: Options) -> None:
    diagnosis.require_identified()
    drawn = drawn_quantities(diagnosis.table, options) * options.monte_carlo
    require_at_most(drawn, MAX_SIMULATED, "Monte Carlo values (draws times quantities)")
    resampled = (drawn_quantities(diagnosis.table, options) + len(diagnosis.table.rows)) * options.draws
    require_at_most(resampled, MAX_SIMULATED, "bootstrap values (draws times quantities)")
