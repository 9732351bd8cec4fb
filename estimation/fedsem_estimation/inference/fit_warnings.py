"""These functions warn about a fit, its data and its clusters."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from fedsem_estimation.fitting.context import FitContext
from fedsem_estimation.fitting.problem import ModelIterate
from fedsem_estimation.inference.assessment import Assessment, Reference
from fedsem_estimation.inference.estimates import Estimates
from fedsem_estimation.inference.moments import BlockMoments
from fedsem_estimation.linear import equilibrate, null_space
from fedsem_estimation.model.check import involved, listed
from fedsem_estimation.options import Options
from fedsem_estimation.result import BootstrapRecord, FitWarning, ResultRecord
from fedsem_estimation.statistics.needs import SITE
from fedsem_estimation.statistics.preparation import Preparation
from fedsem_estimation.statistics.summary import SampleSummary
from fedsem_estimation.syntax.expressions import Expression

_MANY_LOST = 0.1
_LOW_COVERAGE = 0.1
_FEW_CLUSTERS = 20
_PARTIAL_FUNCTIONS = {"divide", "log", "log2", "log10", "qlogis", "qnorm", "sqrt"}

_STATUS = {
    "max-iterations": "it was still improving at the last iteration allowed",
    "stalled": "no step improved the fit, although the gradient is not zero",
}


def about_fit(model: Assessment, reference: Reference, estimates: Estimates) -> Iterator[FitWarning]:
    table = model.fit.iterate.structure.table
    if not model.fit.converged:
        bound = " If a variance between clusters is negative, bound it, as in y ~~ lower(0)*y." * table.two_level
        yield FitWarning(
            code="not-converged",
            message=f"The fit did not converge: {_STATUS[model.fit.status]}. These are not estimates. Look for "
            f"a parameter that has run off, and try a simpler model, a stronger marker or start() values.{bound}",
        )
    if not reference.saturated.converged:
        yield FitWarning(
            code="saturated-not-converged",
            message="The saturated model did not converge, so there is no chi-square or index that rests on it. "
            "There may be too few clusters, or too few rows for some pairs of variables.",
        )
    if at_fault := table.spell_free(involved(model.vcov.null)):
        yield FitWarning(
            code="singular-information",
            message=f"The information matrix is singular on these data, which do not determine {listed(at_fault)}. "
            "These have no standard errors. Fix or drop some of them.",
        )
    values, is_variance = estimates.rows.value, np.concatenate([cells.is_variance for cells in table.cells])
    is_negative = is_variance & (values < -1e-9 * model.fit.iterate.structure.unit)
    negative = [f"{table.spell(table.rows[index])} = {values[index]:.3g}" for index in is_negative.nonzero()[0]]
    if negative:
        yield FitWarning(
            code="negative-variance",
            message=f"Some variances are negative: {listed(negative)}. They are kept as estimated. The model "
            "may be wrong, or the true variance near zero.",
        )
    yield from _improper(model.fit.iterate)


def _improper(iterate: ModelIterate) -> Iterator[FitWarning]:
    for part, ram in zip(iterate.structure.parts, iterate.rams, strict=True):
        kept = ((ram.residual.diagonal() > 1e-9) & ~np.isin(part.block.variables, part.block.auxiliary)).nonzero()[0]
        null = null_space(equilibrate(ram.residual[kept[:, None], kept])[0], -1e-7)
        if names := [part.block.variables[kept[index]] for index in sorted(involved(null))]:
            yield FitWarning(
                code="not-positive-definite",
                message=f"The estimated covariances of {listed(names)}{part.block.where} are impossible together, as "
                "with a correlation beyond 1. Some of these variables may be indistinguishable.",
            )


def about_draws(record: BootstrapRecord | None) -> Iterator[FitWarning]:
    if record is None:
        return
    if failed := max(record["failed"], record["bollen_stine"]["failed"] if record["bollen_stine"] else 0):
        message = f"{failed:,} of {record['draws']:,} bootstrap draws could not be fitted, and are left out."
        advice = " That is many, so the bootstrap's results may mislead." * (failed > _MANY_LOST * record["draws"])
        yield FitWarning(code="bootstrap-failures", message=message + advice)
    if record["improper"]:
        message = f"{record['improper']:,} of {record['draws']:,} bootstrap draws have a negative variance."
        yield FitWarning(code="bootstrap-improper", message=f"{message} They are kept.")


def about_data(context: FitContext, summary: SampleSummary, options: Options) -> Iterator[FitWarning]:
    if dropped := rows_dropped(context, summary):
        why = " ".join(_why_dropped(context, summary, options, dropped))
        yield FitWarning(
            code="rows-dropped", message=f"{dropped:,} of {context.rows + dropped:,} rows were dropped. {why}"
        )
    if options.missing != "listwise":
        yield from _coverage(context)


def _why_dropped(context: FitContext, summary: SampleSummary, options: Options, dropped: int) -> Iterator[str]:
    """Advise only what would keep the rows. A federation does not count those that lack a label apart."""
    labels = " or ".join(name for name in (options.group, options.cluster) if name and name != SITE)
    unlabelled = summary.unlabelled if labels or options.group_order else 0
    no_label = " or ".join(
        filter(None, (labels and f"have no {labels}", "are outside group_order" * bool(options.group_order)))
    )
    if unlabelled:
        yield f"Of these, {unlabelled:,} {no_label}, and so belong to no group or cluster."
    if (lacking := dropped - (unlabelled or 0)) <= 0:
        return
    has_x = any(block.fixed_x for block in context.table.blocks)
    if options.missing == "listwise":
        cause = "lack a variable (listwise deletion)"
    else:
        cause = "lack a fixed x or every variable" if has_x and options.missing != "fiml.x" else "lack every variable"
    yield f"{'The others' if unlabelled else 'They'} {cause}{f', or {no_label}' * (unlabelled is None)}."
    defined = Preparation("", options.define).expressions
    if names := [name for name in context.table.variables if name in defined and _has_gaps(defined[name])]:
        yield f"Check the definition of {listed(names)}: a result such as log(0) or 1/0 counts as missing."
    better = "pairwise" if context.table.thresholds else "fiml.x" if has_x else "fiml"
    can_use = better == "pairwise" or ("fiml" in context.estimator.allows and options.likelihood == "normal")
    if can_use and options.missing not in (better, "fiml.x") and lacking > _MANY_LOST * (context.rows + dropped):
        those = "those that lack only some variables" + " and no covariate" * (better == "pairwise" and has_x)
        is_refused = better == "fiml.x" and (context.table.two_level or options.draws or options.sampling_weights)
        setting = 'missing="fiml" with fixed_x off' if is_refused else f'missing="{better}"'
        yield f"That is many: {setting} would use {those}."


def _has_gaps(definition: Expression) -> bool:
    """Say whether some numbers give it no finite value."""
    calls = (node for node in definition.walk() if node.kind == "call")
    return any(node.text in _PARTIAL_FUNCTIONS and node.arguments[-1].names for node in calls)


def rows_dropped(context: FitContext, summary: SampleSummary) -> int:
    return summary.dropped + sum(group.rows for group in summary.groups) - context.rows


def _coverage(context: FitContext) -> Iterator[FitWarning]:
    names = context.table.variables
    never: list[str] = []
    seldom: list[str] = []
    for (first, *_), data in zip(context.table.members, context.groups, strict=True):
        block = context.table.blocks[first]
        share = data.subset.pairs / data.subset.rows
        for one, other in zip(*np.triu(share < _LOW_COVERAGE, 1).nonzero(), strict=True):
            pair = f"{names[one]} with {names[other]}{block.where}"
            (seldom if share[one, other] else never).append(pair)
    if never:
        yield FitWarning(
            code="never-observed-together",
            message=f"No row has {listed(never)}. The saturated model cannot estimate such a covariance, so the "
            f"degrees of freedom are {len(never)} fewer than with complete data.",
        )
    if seldom:
        yield FitWarning(code="low-coverage", message=f"Under {_LOW_COVERAGE:.0%} of the rows have {listed(seldom)}.")


def about_clusters(context: FitContext, iterate: ModelIterate, blocks: Sequence[BlockMoments]) -> Iterator[FitWarning]:
    table = iterate.structure.table
    clusters = sum(each.subset.group.clusters for each in context.groups)
    if not clusters:
        return
    resting = len({row.free for row in table.rows if table.blocks[row.block].level != "within"} - {-1})
    if clusters <= resting or clusters < _FEW_CLUSTERS:
        yield FitWarning(
            code="few-clusters",
            message=f"There are only {clusters} clusters for the {resting} parameters that rest on them, so "
            "their standard errors and the tests may mislead.",
        )
    if any(each.part.block.level == "between" and np.linalg.eigvalsh(each.sample)[0] < 1e-9 for each in blocks):
        yield FitWarning(
            code="between-not-positive-definite",
            message="The saturated between-cluster covariance matrix is not positive definite: some variables "
            "hardly vary between clusters. The chi-square is only a guide, and may be larger than lavaan's.",
        )


def about_hidden(result: ResultRecord, columns: Collection[str]) -> Iterator[FitWarning]:
    named = {*columns, *result["options"]["define"]}
    if hidden := list(dict.fromkeys(name for block in result["blocks"] for name in block["latent"] if name in named)):
        message = f"The model treats {listed(hidden)} as latent, so the data's column of that name is not used."
        yield FitWarning(code="hidden-column", message=f"{message} If it should be, rename the factor.")
