"""One model with its options, checked as far as is possible without data."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

from fedsem_base.errors import ModelError, UnsupportedError
from fedsem_estimation.estimators import ESTIMATORS, Discrepancy
from fedsem_estimation.limits import MAX_GROUPS, MAX_MOMENTS, require_at_most
from fedsem_estimation.model.build import build_table
from fedsem_estimation.model.check import Diagnosis
from fedsem_estimation.model.groups import stated_groups
from fedsem_estimation.options import Options
from fedsem_estimation.ordinal.options import about_ordered, require_supported, with_stated
from fedsem_estimation.result import StandardErrors
from fedsem_estimation.syntax.grammar import respelled
from fedsem_estimation.syntax.statements import Statements, parse, with_constraints

_FILE_NAME = re.compile(r"[^~=\n]{1,300}\.\w{1,5}")
_AS_MPLUS = ("ML", "MLR", "GLS", "WLSMV")
_KINDS_OF_SE = {
    "standard": ("standard",),
    "robust": ("robust", "sandwich", "cluster-robust"),
    "robust.sem": ("robust",),
    "robust.huber.white": ("sandwich", "cluster-robust"),
    "bootstrap": get_args(StandardErrors),
}


@dataclass(frozen=True)
class Specification:
    text: str
    options: Options
    statements: Statements

    @classmethod
    def of(cls, text: str, options: Options, products: Collection[str] = ()) -> "Specification":
        if not isinstance(text, str):
            raise ModelError("bad-model", "A model is text in lavaan's syntax, or a mapping from names to such texts.")
        if _FILE_NAME.fullmatch(text):
            raise ModelError("bad-model", f"{text!r:.80} looks like a file's name. Give the model's text.")
        if options.constraints:  # A result's model then has them, and its options do not add them again.
            text = with_constraints(text, options.constraints)
            options = options.model_copy(update={"constraints": None})
        statements = parse(text)
        if turned := [name for name in products if _is_turned(name, statements)]:
            statements = parse(text := respelled(text, turned))
        options = with_stated(options, [statements])
        _check_options(options, statements.divided_by, statements.two_level)
        return cls(text, options, statements)

    @cached_property
    def assumed(self) -> Diagnosis:
        """Diagnose the model before the groups are known. It has two unless the options or the text say otherwise."""
        options = self.options
        if options.group is None or options.group_order:
            return self._diagnose(options.group_order or (None,))
        return self._diagnose(stated_groups(self.statements) or ("1", "2"))

    def for_groups(self, labels: Sequence[str | None], thresholds: Mapping[str, int] | None = None) -> Diagnosis:
        is_assumed = self.options.group is None or tuple(labels) == self.options.group_order
        is_assumed &= not thresholds or self.assumed.table.thresholds.items() <= thresholds.items()
        return self.assumed if is_assumed else self._diagnose(labels, thresholds)

    def _diagnose(self, labels: Sequence[str | None], thresholds: Mapping[str, int] | None = None) -> Diagnosis:
        require_at_most(len(labels), MAX_GROUPS, "groups")
        options, table = self.options, build_table(self.statements, self.options, labels, thresholds)
        require_supported(table, options)
        estimator = options.resolve_estimator(table.two_level)
        needs_all = estimator.weights_by_fourth_moments and not estimator.is_diagonal
        on_all_moments = estimator.is_fiml or options.cluster or options.sampling_weights
        if needs_all or (estimator.scaled_test and on_all_moments and not estimator.is_diagonal):
            what = "moments in a group for WLS, clusters, sampling weights, or MLR with FIML"
            require_at_most(table.moments // table.groups, MAX_MOMENTS, what)
        return Diagnosis.of(replace(table, warnings=(*table.warnings, *about_ordered(table, options))))


def _is_turned(product: str, statements: Statements) -> bool:
    written = statements.spellings.get(tuple(sorted(product.split(":"))))
    return written is not None and written.text != product


def _check_options(options: Options, divided_by: str | None, two_level: bool) -> None:
    estimator = options.resolve_estimator(two_level)
    is_plain_ml = estimator.is_likelihood and not (
        estimator.scaled_test or estimator.is_fiml or two_level or options.draws
    )
    takes_weights = options.ordered or estimator.is_likelihood or estimator.discrepancy is Discrepancy.WLS
    if two_level and options.cluster is None:
        raise ModelError("bad-option", "The model has level: blocks, so it needs the cluster column. Set cluster.")
    if divided_by == "group" and options.group is None:
        raise ModelError("bad-option", "The model has group: blocks, so it needs the grouping column. Set group.")
    for applies, code, message in (
        (options.ordered and two_level, "two-level-ordinal", "Ordinal variables cannot be in a two-level model. "
         "To treat them as continuous, drop ordered."),
        (options.ordered and options.cluster, "cluster-ordinal", "Cluster-robust errors are not supported with "
         "ordinal variables. Leave cluster out, or set ordered to false and use MLR."),
        (options.mimic == "mplus" and options.estimator not in _AS_MPLUS, "unsupported-option",
         f"mimic='Mplus' is not supported with {options.estimator}. Leave it out, for lavaan's own numbers."),
        (options.likelihood == "wishart" and not is_plain_ml, "unsupported-option",
         "likelihood='wishart', which mimic='EQS' implies, is supported only with plain ML on complete rows."),
        (options.auxiliary and two_level, "unsupported-option", "Auxiliary variables are not supported at two levels."),
        (options.missing == "fiml.x" and (two_level or options.draws or options.sampling_weights), "unsupported-option",
         'fiml.x is not supported with two levels, weights or the bootstrap. Use missing="fiml" with fixed_x off.'),
        (options.ordered and options.is_fiml, "fiml-ordinal", "Ordinal variables cannot be combined with "
         'FIML. To use incomplete rows, set missing="pairwise".'),
        (options.sampling_weights and (two_level or not takes_weights), "weights-unsupported",
         "Sampling weights need one level, and ordinal variables or estimator ML, MLM, MLR or WLS."),
        (options.draws and (two_level or not estimator.is_likelihood), "bootstrap-unsupported",
         "The bootstrap needs maximum likelihood at one level. For intervals of effects, set monte_carlo."),
        (options.test and options.missing != "listwise", "bootstrap-unsupported",
         "The Bollen-Stine test needs complete rows. Use listwise deletion, or MLR's scaled test."),
        (options.se and estimator.standard_errors not in _KINDS_OF_SE[options.se], "unsupported-option",
         f"se={options.se!r} does not go with this estimator and these options. Leave se out."),
    ):  # fmt: skip
        if applies:
            raise UnsupportedError(code, message)
    for is_used, feature, code, subject in (
        (options.ordered, "ordered", "ordinal-estimator", "Ordinal variables need"),
        (two_level, "two-level", "two-level-estimator", "Two levels need"),
        (options.cluster, "clusters", "cluster-estimator", "Cluster-robust errors need"),
        (options.is_fiml, "fiml", "fiml-estimator", "FIML needs"),
    ):
        able = [name for name, estimator in ESTIMATORS.items() if feature in estimator.allows]
        if is_used and feature not in estimator.allows:
            advice = " To treat them as continuous, set ordered to false." * (feature == "ordered")
            raise UnsupportedError(code, f"{subject} estimator {' or '.join(able)}, not {options.estimator}.{advice}")
