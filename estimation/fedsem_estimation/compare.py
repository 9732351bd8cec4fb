"""Comparing fits of the same rows, from their results alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsem_base.errors import ModelError
from fedsem_estimation.inference.measures import upper_tail
from fedsem_estimation.inference.nesting import reproduces
from fedsem_estimation.inference.numbers import number
from fedsem_estimation.limits import MAX_MODELS, require_at_most
from fedsem_estimation.ordinal.comparison import Rebuilt
from fedsem_estimation.result import BlockRecord, ComparedModel, ComparisonRecord, FitWarning, ResultRecord


@dataclass(frozen=True)
class _Entry:
    name: str
    result: ResultRecord

    def count(self, measure: str) -> int:
        return int(self.result["fit"][measure] or 0)

    def measure(self, measure: str) -> float:
        value = self.result["fit"].get(measure)
        return np.nan if value is None else value

    @cached_property
    def rebuilt(self) -> Rebuilt | None:
        return Rebuilt(self.result) if "statistics" in self.result else None

    def reproduces(self, restricted: "_Entry") -> bool:
        if self.rebuilt and restricted.rebuilt:
            return self.rebuilt.reproduces(restricted.rebuilt)
        return reproduces(self.result, restricted.result)

    @property
    def trace(self) -> float:
        unshifted = self.count("df") - (self.result["fit"].get("chisq_shift") or 0)
        return unshifted * self.measure("chisq_scaling_factor") if self.count("df") else 0.0

    @property
    def lacks_covariance(self) -> bool:
        """Whether this is a scaled least-squares fit in a study that kept the estimates' covariances back."""
        return bool(self.rebuilt and self.result["method"]["scaled_test"]) and "parameter_covariance" not in self.result


def compare(results: Mapping[str, ResultRecord] | Sequence[ResultRecord]) -> ComparisonRecord:
    """Test each model against the closest less restricted one in which it is nested."""
    named = results if isinstance(results, Mapping) else {f"model {n}": each for n, each in enumerate(results, 1)}
    if len(named) < 2:
        raise ModelError("not-comparable", "A comparison needs at least two fits.")
    require_at_most(len(named), MAX_MODELS, "models in one comparison")
    entries = sorted((_Entry(*each) for each in named.items()), key=lambda entry: entry.count("df"))
    for entry in entries:
        _require_comparable(entries[0], entry)
    is_scaled = entries[0].result["method"]["scaled_test"] is not None
    indices = "standard" if not is_scaled else "scaled" if entries[0].rebuilt else "robust"
    models = [_compared(entry, entries[:place], indices) for place, entry in enumerate(entries)]
    return {"models": models, "scaled": is_scaled, "indices": indices, "warnings": list(_warnings(entries, models))}


def about_protection(warnings: Sequence[FitWarning]) -> list[FitWarning]:
    """Pick what a comparison repeats of one fit's warnings. The fits have the same rows, so one speaks for all."""
    return [warning for warning in warnings if warning["code"] == "protected"]


def _compared(entry: _Entry, above: list[_Entry], indices: str) -> ComparedModel:
    is_scaled = indices != "standard"
    fit, kind = entry.result["fit"], f"_{indices}" * is_scaled
    row: ComparedModel = {
        "name": entry.name,
        "npar": entry.count("npar"),
        "df": entry.count("df"),
        "chisq": fit["chisq"],
        "aic": fit.get("aic"),
        "bic": fit.get("bic"),
        "cfi": fit.get(f"cfi{kind}"),
        "rmsea": fit.get(f"rmsea{kind}"),
        "srmr": fit["srmr"],
        "against": None,
        "relation": "not-nested" if above else None,
        "chisq_diff": None,
        "df_diff": None,
        "pvalue": None,
        "chisq_scaled": fit.get("chisq_scaled"),
        "cfi_diff": None,
        "rmsea_diff": None,
    }
    for other in reversed(above):
        df = entry.count("df") - other.count("df")
        if not other.reproduces(entry):
            continue
        if df > 0:
            difference = _difference(entry, other, df, is_scaled)
            row |= {"against": other.name, "relation": "nested", "df_diff": df, "chisq_diff": number(difference)}
            cfi, rmsea = (number(entry.measure(name + kind) - other.measure(name + kind)) for name in ("cfi", "rmsea"))
            return row | {"cfi_diff": cfi, "rmsea_diff": rmsea, "pvalue": number(upper_tail(difference, df))}
        if entry.reproduces(other):
            return row | {"against": other.name, "relation": "equivalent", "df_diff": 0}
    return row


def _difference(entry: _Entry, other: _Entry, df: int, is_scaled: bool) -> float:
    difference = float(np.maximum(entry.measure("chisq") - other.measure("chisq"), 0))
    if np.isnan(difference):  # a saturated model that did not converge leaves the log-likelihoods
        difference = float(np.maximum(2 * (other.measure("logl") - entry.measure("logl")), 0))
        difference = difference if _given(entry) == _given(other) else np.nan
    if (
        entry.rebuilt
        and other.rebuilt
        and entry.result["method"]["standard_errors"] == "robust"
        and not other.lacks_covariance
    ):
        return other.rebuilt.difference(entry.rebuilt, difference, df) if is_scaled else np.nan
    scaling = (entry.trace - other.trace) / df if is_scaled else 1.0
    return difference / scaling if scaling > 0 else np.nan


def _given(entry: _Entry) -> list[set[str]]:
    return [set(block["fixed_x"]) for block in entry.result["blocks"]]


def _warnings(entries: list[_Entry], models: list[ComparedModel]) -> Iterator[FitWarning]:
    yield from about_protection(entries[0].result["warnings"])
    for model in models:
        name, against = model["name"], model["against"]
        if model["relation"] == "not-nested":
            message = f"{name} is not nested in any model above it, so it is not tested. Compare AIC or BIC."
            yield {"code": "not-nested", "message": message}
        elif model["relation"] == "equivalent":
            message = f"{name} and {against} are equivalent: they imply the same moments, so no data can choose."
            yield {"code": "equivalent-models", "message": message}
        elif model["relation"] == "nested" and model["chisq_diff"] is None:
            message = f"The test of {name} against {against} is undefined: a chi-square or a scaling factor is."
            yield {"code": "undefined-test", "message": message}
    if {model["against"] for model in models} & {entry.name for entry in entries if entry.lacks_covariance}:
        message = "The study keeps the estimates' covariances back, so the differences are scaled by their means alone"
        yield {"code": "mean-scaled-differences", "message": f"{message} (Satorra and Bentler, 2001)."}
    means = {entry.result["method"]["meanstructure"] for entry in entries}
    if len(means) > 1 or any(_given(entry) != _given(entries[0]) for entry in entries):
        message = "The models differ in their fixed x or in having means, so their AIC and BIC cannot be compared."
        yield {"code": "criteria-not-comparable", "message": f"{message} Refit with fixed_x off and meanstructure on."}


def _require_comparable(first: _Entry, entry: _Entry) -> None:
    one, other = first.result, entry.result
    if not other["converged"]:
        raise ModelError("not-comparable", f"{entry.name} did not converge, so it cannot be compared.")
    pair = f"{first.name} and {entry.name}"
    if one["options"].get("likelihood", "normal") != other["options"].get("likelihood", "normal"):
        raise ModelError("not-comparable", f"{pair} have different likelihoods. Refit them alike.")
    if differing := set(one["variables"]) ^ set(other["variables"]):
        message = f"{pair} have different variables ({', '.join(sorted(differing))}), so they cannot be compared."
        raise ModelError("different-variables", f"{message} Keep every variable in both, with paths fixed to 0.")
    if any(one["method"][key] != other["method"][key] for key in ("estimator", "scaled_test")):
        raise ModelError("not-comparable", f"{pair} have different estimators or tests. Refit them alike.")
    if (first.rebuilt and first.rebuilt.statistics) != (entry.rebuilt and entry.rebuilt.statistics):
        message = f"{pair} differ in their ordinal variables, covariates or means, so they fit different statistics."
        raise ModelError("not-comparable", f"{message} Keep the same in both, with paths fixed to 0.")
    blocks, others = ({(block["group"], block["level"]): block for block in each["blocks"]} for each in (one, other))
    sizes, other_sizes = ({group["label"]: group["rows"] for group in each["data"]["groups"]} for each in (one, other))
    if (
        sizes != other_sizes
        or blocks.keys() != others.keys()
        or not all(_same(blocks[at], others[at]) for at in blocks)
    ):
        message = f"{pair} were not fitted to the same rows in the same groups and levels, so they cannot be compared."
        raise ModelError("different-rows", f"{message} Fit them together, as one analysis.")


def _same(one: BlockRecord, other: BlockRecord) -> bool:
    if set(one["observed"]) != set(other["observed"]):
        return False
    order = [other["observed"].index(name) for name in one["observed"]]
    mean, other_mean = (np.array(block["sample"]["mean"], float) for block in (one, other))
    covariance, other_covariance = (np.array(block["sample"]["covariance"], float) for block in (one, other))
    sd = np.sqrt(np.abs(covariance.diagonal()))
    differences = np.vstack(
        [(covariance - other_covariance[np.ix_(order, order)]) / sd[:, None], mean - other_mean[order]]
    )
    return not (np.abs(differences) > 1e-5 * sd).any()
