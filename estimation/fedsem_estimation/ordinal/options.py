"""What the options of an ordinal or least-squares fit may be combined with."""

from collections.abc import Iterable, Iterator

from fedsem_base.errors import ModelError, UnsupportedError
from fedsem_estimation.estimators import ESTIMATORS, ORDINAL_ESTIMATOR
from fedsem_estimation.limits import MAX_STATISTICS, require_at_most
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.options import Options
from fedsem_estimation.ordinal.rows import stated_terms
from fedsem_estimation.result import FitWarning
from fedsem_estimation.syntax.statements import Statements


def with_stated(options: Options, models: Iterable[Statements]) -> Options:
    """As in lavaan, a variable that a model gives thresholds is ordered."""
    names = [term.lhs for statements in models for term in stated_terms(statements) if term.op == "|"]
    if not names or options.ordered is True:
        return options
    is_default = options.estimator == "ML" and not options.ordered
    ordered = tuple(dict.fromkeys((*(options.ordered or ()), *names)))
    return options.model_copy(
        update={"ordered": ordered, "estimator": ORDINAL_ESTIMATOR if is_default else options.estimator}
    )


def require_supported(table: ParameterTable, options: Options) -> None:
    estimator, has_x = ESTIMATORS[options.estimator], any(block.exogenous for block in table.blocks)
    if options.missing == "pairwise" and not table.thresholds:
        raise UnsupportedError("pairwise-continuous", 'Pairwise deletion is for ordinal variables. Use missing="fiml".')
    if not (table.thresholds or estimator.is_diagonal):
        return
    require_at_most(table.moments // table.groups, MAX_STATISTICS, "thresholds and correlations in a group")
    if options.mimic == "mplus" and (has_x or not table.thresholds):
        message = "mimic='Mplus' is supported with WLSMV only for ordered variables without covariates. Leave it out."
        raise UnsupportedError("unsupported-option", message)
    if options.information == "observed":
        raise ModelError("bad-option", f"{options.estimator} uses the expected information. Leave information out.")
    if options.sampling_weights and not table.thresholds:
        raise UnsupportedError("weights-unsupported", f"{options.estimator} takes weights only with ordinal variables.")
    if has_x and not table.thresholds and table.blocks[0].fixed_x:
        raise ModelError("bad-option", f"{options.estimator} cannot fix x unless some variable is ordered.")
    if has_x and options.fixed_x is not None and options.conditional_x not in (None, options.fixed_x):
        raise ModelError("bad-option", "With ordered variables, fixed_x and conditional_x must agree. Set only one.")


def about_ordered(table: ParameterTable, options: Options) -> Iterator[FitWarning]:
    named = () if isinstance(options.ordered, bool) else options.ordered
    covariates = table.blocks[0].exogenous
    if given := [name for name in named if name in covariates and name not in table.thresholds]:
        message = f"{', '.join(given):.300} only predicts, so its codes are used as numbers although it is ordered."
        yield {"code": "ordered-covariate", "message": f"{message} For a slope at each level, define dummies."}
    continuous = [name for name in table.variables if name not in table.thresholds and name not in covariates]
    if continuous and (absent := [name for name in named if name not in table.variables]):
        message = f"ordered names {', '.join(absent):.300}, which the model lacks."
        yield {"code": "ordered-unused", "message": f"{message} It treats {', '.join(continuous):.300} as continuous."}
