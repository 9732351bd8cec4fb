"""The options of a fit: the same in Python, on the command line and over HTTP."""

import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedsem_base.errors import ModelError
from fedsem_estimation.estimators import ESTIMATORS, ORDINAL_ESTIMATOR, Estimator
from fedsem_estimation.lavaan_options import dotted, refuse_unsupported, translated
from fedsem_estimation.limits import MAX_BOOTSTRAP, MAX_GROUPS, MAX_OPTION_ENTRIES, MAX_VARIABLES
from fedsem_estimation.option_values import as_definitions, as_kinds, as_list, as_names_or_all, as_text

DEFAULT_DRAWS = 20_000
MAX_DRAWS = 200_000

Preset = Literal["sem", "cfa", "growth", "lavaan"]
Equality = Literal[
    "loadings",
    "intercepts",
    "thresholds",
    "means",
    "regressions",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
    "composite.weights",
]
RotationName = Literal["geomin", "oblimin", "quartimin", "varimax", "quartimax", "none"]
Coding = Literal["loadings", "intercepts"]
_SYNONYMS = {
    "se=default": None,
    "se=boot": "bootstrap",
    "se=robust.mlm": "robust.sem",
    "se=robust.mlr": "robust.huber.white",
    "test=default": None,
    "test=standard": None,
    "test=boot": "bollen.stine",
    "test=bootstrap": "bollen.stine",
    "boot_ci_type=percentile": "perc",
    "boot_ci_type=bias.corrected": "bca.simple",
}


def _coded(value: Any) -> Any:
    return get_args(Coding) * value if isinstance(value, bool) else as_list(value or None)


def _switch(description: str) -> Any:
    return Field(default=None, description=f"{description} By default as the preset has it.")


Name = Annotated[str, Field(min_length=1, max_length=256)]
Names = Annotated[tuple[Name, ...], BeforeValidator(as_list), Field(max_length=1000)]


class Options(BaseModel):
    """How to fit a model. Names follow lavaan's, with `_` for `.`."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    preset: Preset = Field(default="sem", description="The defaults of lavaan's function of this name.")
    estimator: Literal[tuple(ESTIMATORS)] = Field(  # type: ignore[valid-type]
        default="ML", description="With ordered variables the default is WLSMV."
    )
    missing: Literal["listwise", "fiml", "fiml.x", "pairwise"] = Field(
        default="listwise",
        description="Drop incomplete rows, or use them: by full-information likelihood or, if ordered, pairwise. "
        "fiml.x also keeps rows that lack a fixed x.",
    )
    auxiliary: Names = Field(default=(), description="Variables outside the model that help FIML with missing values.")
    likelihood: Literal["normal", "wishart"] = Field(default="normal", description="wishart makes ML divide by N - 1.")
    mimic: Literal["lavaan", "mplus", "eqs"] = Field(default="lavaan", description="Take this program's defaults.")
    evaluation: Literal["once", "every_step"] = Field(
        default="once",
        description="Ask for complete rows once, or at every step of the optimizer. The fit is the same.",
    )
    where: str | None = Field(default=None, description="Use only the rows where this is true, such as age >= 18.")
    define: Annotated[dict[Name, str], BeforeValidator(as_definitions), Field(max_length=MAX_VARIABLES)] = Field(
        default={}, description="New variables, each by an expression, such as stress = s1 + s2 + (6 - s3)."
    )
    constraints: Annotated[str | None, BeforeValidator(as_text)] = Field(
        default=None, description="Constraints and definitions to add to the model."
    )
    group: Name | None = Field(default=None, description="The grouping column, or @site to make each node a group.")
    group_order: Names = Field(
        default=(), description="The group labels to use, in order. By default all, sorted, with numbers by value."
    )
    group_equal: Annotated[tuple[Equality, ...], BeforeValidator(as_kinds)] = Field(
        default=(), description="The kinds of parameter to hold equal across groups."
    )
    group_partial: Names = Field(default=(), description="Parameters exempt from group_equal, such as x3~1 or f=~x2.")
    invariance: bool = Field(
        default=False, description="Fit and compare the configural, metric, scalar and strict models."
    )
    cluster: Name | None = Field(
        default=None,
        description="The cluster column: two levels if the model has level blocks, else cluster-robust errors.",
    )
    sampling_weights: Name | None = Field(
        default=None, description="The column of sampling weights. Standard errors and tests are then robust."
    )
    std_lv: bool = Field(
        default=False, description="Fix each factor's (residual) variance to 1, not its first loading."
    )
    orthogonal: bool = Field(default=False, description="Fix the covariances of latent variables to 0 unless stated.")
    orthogonal_x: bool = Field(default=False, description="As orthogonal, for exogenous factors only.")
    orthogonal_y: bool = Field(default=False, description="As orthogonal, for endogenous factors only.")
    effect_coding: Annotated[tuple[Coding, ...], BeforeValidator(_coded)] = Field(
        default=(), description="Make each factor's loadings average 1, and its indicators' intercepts add up to 0."
    )
    composites: bool = Field(
        default=True, description="Relate a composite's parts to others only through it. Else they are predictors."
    )
    rotation: RotationName = Field(default="geomin", description="How the factors of an efa() block are rotated.")
    rotation_se: Literal["bordered", "delta"] = Field(
        default="bordered", description="Errors after rotation: lavaan's default, or the exact delta method."
    )
    orthogonal_rotation: bool = Field(default=False, description="Keep the factors of an efa() block uncorrelated.")
    geomin_epsilon: float = Field(default=0.001, gt=0, lt=1, description="The constant in the geomin criterion.")
    auto_fix_first: bool | None = _switch("Fix each factor's first loading to 1.")
    auto_fix_single: bool | None = _switch("Fix the residual variance of a factor's only indicator to 0.")
    auto_var: bool | None = _switch("Free the variances that the model does not state.")
    auto_cov_lv_x: bool | None = _switch("Let exogenous factors covary.")
    auto_cov_y: bool | None = _switch("Let the residuals of final outcomes covary.")
    auto_th: bool | None = _switch("Free the thresholds of ordinal variables.")
    auto_delta: bool | None = _switch("Add the scaling factors of ordinal variables.")
    auto_efa: bool | None = _switch("Identify efa() blocks by rotation.")
    int_ov_free: bool | None = _switch("Free the intercepts of observed variables.")
    int_lv_free: bool | None = _switch("Free the intercepts of latent variables.")
    meanstructure: bool | None = Field(
        default=None, description="Model the means. By default with intercepts, growth, groups, clusters or FIML."
    )
    fixed_x: bool | None = Field(
        default=None,
        description="Condition on the exogenous observed variables. By default on, except with GLS and WLS.",
    )
    information: Literal["expected", "observed"] | None = Field(
        default=None, description="For standard errors. By default observed with FIML, MLR or clusters, else expected."
    )
    ordered: Annotated[tuple[Name, ...] | bool, BeforeValidator(as_names_or_all)] = Field(
        default=(), description="The ordinal variables, or true for every endogenous observed one."
    )
    parameterization: Literal["delta", "theta"] = Field(
        default="delta", description="Give each ordinal variable a scaling factor, or a residual variance."
    )
    conditional_x: bool | None = Field(
        default=None, description="Regress ordinal variables on the covariates first. By default as fixed_x."
    )
    confidence: float = Field(
        default=0.95, gt=0, lt=1, description="The level of the parameters' confidence intervals."
    )
    modification_indices: bool = Field(default=False, description="Add modification indices and expected changes.")
    effects: bool = Field(default=False, description="Add the direct, indirect and total effects of every pair.")
    paths: bool = Field(default=False, description="Add each specific indirect path.")
    monte_carlo: int = Field(
        default=0, ge=0, le=MAX_DRAWS, description="Draws for Monte Carlo intervals of effects and defined parameters."
    )
    se: Literal["standard", "robust", "robust.sem", "robust.huber.white", "bootstrap"] | None = Field(
        default=None, description="The kind of standard errors. By default the estimator's own."
    )
    test: Literal["bollen.stine"] | None = Field(default=None, description="Add a bootstrap test of the model's fit.")
    bootstrap: int = Field(default=1000, ge=2, le=MAX_BOOTSTRAP, description="The number of bootstrap draws.")
    boot_ci_type: Literal["perc", "bca.simple"] = Field(
        default="perc", description="Bootstrap intervals: percentile, or bias-corrected."
    )
    seed: int = Field(default=0, ge=0, lt=2**63, description="The seed of the Monte Carlo and bootstrap draws.")
    residuals: bool = Field(default=False, description="Add implied and residual covariances and correlations.")
    matrices: bool = Field(default=False, description="Add the fitted RAM and LISREL matrices.")
    vcov: bool = Field(default=False, description="Add the covariance matrix of the estimates.")
    score_tests: bool = Field(default=False, description="Add a score test of each equality in the model.")
    wald: Annotated[str | None, BeforeValidator(as_text)] = Field(
        default=None, description="Constraints to test together, such as a == b; c == 0."
    )
    reliability: bool = Field(default=False, description="Add each factor's alpha, omega and variance extracted.")
    simple_slopes: bool = Field(default=False, description="Add the simple slopes of each product a:b.")

    @model_validator(mode="before")
    @classmethod
    def _for_ordinal(cls, given: Any) -> Any:
        is_open = isinstance(given, dict) and as_names_or_all(given.get("ordered")) and given.get("estimator") is None
        return given | {"estimator": ORDINAL_ESTIMATOR} if is_open else given

    @field_validator("estimator", mode="before")
    @classmethod
    def _in_capitals(cls, value: Any) -> Any:
        return value.upper() if isinstance(value, str) else value

    @field_validator("rotation", "likelihood", "mimic", "parameterization", "information", mode="before")
    @classmethod
    def _in_small_letters(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("missing", mode="before")
    @classmethod
    def _as_lavaan_spells_it(cls, value: Any) -> Any:
        return re.sub(r"^(ml|direct)\b", "fiml", value.lower()) if isinstance(value, str) else value

    @field_validator("se", "test", "boot_ci_type", mode="before")
    @classmethod
    def _by_its_own_name(cls, value: Any, field: ValidationInfo) -> Any:
        name = dotted(value) if isinstance(value, str) else value
        return _SYNONYMS.get(f"{field.field_name}={name}", name)

    @field_validator("monte_carlo", mode="before")
    @classmethod
    def _draws(cls, value: Any) -> Any:
        return DEFAULT_DRAWS if value is True else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("group_order", "group_equal", "group_partial", "invariance"):
            if getattr(self, name) and self.group is None:
                raise ValueError(f"{name} needs a grouping column: set group")
        if len(set(self.group_order)) < len(self.group_order) or len(self.group_order) > MAX_GROUPS:
            raise ValueError(f"group_order must name at most {MAX_GROUPS} groups, each once")
        if self.group is not None and self.group == self.cluster:
            raise ValueError("group and cluster must be different columns")
        if 0 < self.monte_carlo < 100:
            raise ValueError("monte_carlo is the number of draws, and must be at least 100")
        if self.auxiliary and (not self.is_fiml or self.fixed_x):
            raise ValueError('auxiliary needs missing="fiml", and does not go with fixed_x')
        if self.std_lv and "loadings" in self.effect_coding:
            raise ValueError("effect_coding and std_lv both set the factors' scales: choose one")
        if self.monte_carlo and self.se == "bootstrap":
            raise ValueError("monte_carlo and se='bootstrap' both give intervals: choose one")
        return self

    @property
    def is_fiml(self) -> bool:
        return self.missing in ("fiml", "fiml.x")

    @property
    def rotates_orthogonally(self) -> bool:
        return self.orthogonal or self.orthogonal_rotation or self.rotation in ("varimax", "quartimax")

    def fixes_x(self, is_ordinal: bool) -> bool:
        """For continuous variables, conditioning on the covariates and fixing them give the same fit."""
        if self.fixed_x is not None:
            return self.fixed_x
        if self.auxiliary or self.mimic == "eqs":
            return False
        if is_ordinal:
            return self.conditional_x is not False
        return bool(self.conditional_x) or ESTIMATORS[self.estimator].is_likelihood

    def switch(self, name: str) -> bool:
        """Return the value of an `auto_*` or `int_*` option, which is the preset's unless it was set."""
        if (value := getattr(self, name)) is not None:
            return bool(value)
        if name == "int_lv_free":
            return self.preset == "growth"
        return self.preset != "lavaan" and (name, self.preset) != ("int_ov_free", "growth")

    @property
    def draws(self) -> int:
        """How many bootstrap draws the fit takes."""
        return self.bootstrap if self.se == "bootstrap" or self.test else 0

    def resolve_estimator(self, two_level: bool) -> Estimator:
        """Return the estimator's record, with the information, errors and test that these options imply."""
        estimator, is_fiml = ESTIMATORS[self.estimator], self.is_fiml
        if self.cluster and not two_level:
            estimator = replace(estimator, standard_errors="cluster-robust", scaled_test="yuan-bentler")
        elif self.estimator == "ML" and (self.sampling_weights or str(self.se).startswith("robust")):
            is_sandwich = self.sampling_weights or self.se == "robust.huber.white" or is_fiml or two_level
            estimator = ESTIMATORS["MLR" if is_sandwich and self.se != "robust.sem" else "MLM"]
        if estimator.is_diagonal and not (estimator.scaled_test or self.ordered):
            estimator = replace(estimator, standard_errors="normal-theory", weights_by_fourth_moments=False)
        is_observed = is_fiml or (self.cluster and not self.sampling_weights)
        information = self.information or ("observed" if is_observed else estimator.information)
        return replace(estimator, information=information, is_fiml=is_fiml)


def read_options(given: Mapping[str, Any]) -> Options:
    """Options from a user's keywords, in which lavaan's dotted names work too."""
    # Every faulty entry would get an error of its own, so their number is bounded first.
    lengths = [len(given), *(len(value) for value in given.values() if isinstance(value, list | tuple | set | dict))]
    if max(lengths) > MAX_OPTION_ENTRIES:
        raise ModelError("bad-option", f"An option may list at most {MAX_OPTION_ENTRIES:,} entries.")
    named = translated(given)
    try:
        return Options.model_validate(named)
    except ValidationError as error:
        problems = error.errors()[:3]
    for problem in problems:
        refuse_unsupported("".join(map(str, problem["loc"][:1])), problem["input"], Options.model_fields)
    raise ModelError("bad-option", " ".join(map(_explain, problems)))


def _explain(problem: Mapping[str, Any]) -> str:
    if not problem["loc"]:
        return f"Option {problem['ctx']['error']}." if "ctx" in problem else "An option's name is not valid text."
    name = str(problem["loc"][0])
    if problem["type"] != "extra_forbidden":
        return f"Option {name}={problem['input']!r:.60}: {problem['msg']}."
    close = get_close_matches(name, Options.model_fields, n=1)
    advice = f"Did you mean {close[0]}?" if close else f"The options are {', '.join(Options.model_fields)}."
    return f"There is no option {name!r:.60}. {advice}"
