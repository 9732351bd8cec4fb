"""How the arguments of a pasted lavaan call become options, and which of them fedsem does not support."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from fedsem_base.errors import ModelError, UnsupportedError
from fedsem_estimation.estimators import ORDINAL_ESTIMATOR
from fedsem_estimation.option_values import as_names_or_all

_RENAMED = {"group_label": "group_order", "aux": "auxiliary", "iseed": "seed"}
_ROTATION_ARGUMENTS = {"geomin_epsilon": "geomin_epsilon", "orthogonal": "orthogonal_rotation"}
_WITHOUT_EFFECT = """
    ceq_simple cl control debug gn_args ncpus optim_attempts optim_dx_tol optim_force_converged optim_gradient
    optim_init_nelder_mead optim_parscale optim_partrace parallel parser representation sample_icov store_vcov
    verbose warn zero_cell_warn
""".split()  # noqa: SIM905
_FAMILIES_WITHOUT_EFFECT = ("check_", "em_")
"""These change what lavaan prints or how it searches, and not the maximum that it looks for."""

_AS_USUAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("estimator", "missing", "mimic", "likelihood", "information"), ("default",)),
    **dict.fromkeys(("meanstructure", "fixed_x", "conditional_x", "parameterization"), ("default",)),
    **dict.fromkeys(("group_equal", "group_partial", "ordered"), ("",)),
    **dict.fromkeys(("do_fit", "h1", "baseline", "implied", "loglik", "samplestats"), (True,)),
    **dict.fromkeys(("std_ov", "bad_marker_crit", "marker_int_zero", "group_w_free"), (False,)),
    "start": ("default", "simple", "Mplus"),
    "composites_cov": ("default", "free"),
    "optim_method": ("default", "nlminb", "nlminb.constr", "BFGS", "L-BFGS-B", "L.BFGS.B", "GN", "gn", "em"),
    "optim_var_transform": ("none",),
}
_SPELLED_OUT = {
    ("MLM", "satorra.bentler"): ("ML", "robust", "robust.sem", "robust.mlm"),
    ("MLR", "yuan.bentler.mplus"): ("ML", "robust.huber.white", "robust.mlr"),
    ("WLSMV", "scaled.shifted"): ("DWLS", "robust", "robust.sem"),
    ("WLSM", "satorra.bentler"): ("DWLS", "robust", "robust.sem"),
    ("ULSMV", "scaled.shifted"): ("ULS", "robust", "robust.sem"),
    ("ULSM", "satorra.bentler"): ("ULS", "robust", "robust.sem"),
}
"""An estimator with its own test is short for another estimator with that test and one of these kinds of errors."""

_UNSUPPORTED = """
    allow_empty_cell auto_cov_x bad_marker_crit baseline bounds cat_wls_w categorical
    correlation do_fit estimator_args fit_by_level group_w_free h1 implied level_label link
    loglik marker_int_zero model_type nacov observed_information ov_order ridge rstarts sample_th
    sample_cov_robust scaled_test standard_test start std_ov wls_v zero_add zero_keep_margins
    gls_v11_mplus information_expected_mplus information_meat integration_ngh ridge_constant
    rmsea_scaled_mplus samplestats sampling_weights_normalization sampling_weights_type ug2_old_approach
""".split()  # noqa: SIM905
_UNSUPPORTED_FAMILIES = ("baseline_", "composites_", "gamma_", "h1_", "omega_", "optim_", "se_")
_UNSUPPORTED_VALUES = {
    "estimator": "mlf mlmv mlmvs wlsmvs ulsmvs pml mml fml dls reml iv",
    "missing": "two.stage robust.two.stage available.cases doubly.robust",
    "mimic": "lm regression lisrel",
    "information": "first.order",
    "se": "none two.stage robust.two.stage robust.cluster robust.cluster.sem first.order",
    "test": "none satorra.bentler yuan.bentler yuan.bentler.mplus mean.var.adjusted satterthwaite scaled.shifted "
    "browne.residual.adf browne.residual.nt",
    "boot_ci_type": "norm basic bca",
    "rotation": "promax target pst cf cf-varimax cf-quartimax orthomax oblimax entropy mccammon infomax tandem1 "
    "tandem2 bentler simplimax bi-geomin bigeomin bi-quartimin biquartimin",
}
_ADVICE = {
    "start": "Give starting values in the model, as in start(0.5)*x.",
    **dict.fromkeys(("bounds", "optim_bounds", "optim_var_transform"), "Give bounds in the model, as in lower(0)*x."),
    "std_ov": "Read the standardized solution.",
    "do_fit": "Use check, which needs no data.",
    "se": "Leave it out, for the estimator's own.",
    "test": "For a scaled test, choose estimator MLM, MLR, WLSM or WLSMV, which also have robust errors.",
}


def translated(given: Mapping[str, Any]) -> dict[str, Any]:
    named = {name.replace(".", "_"): value for name, value in given.items()}
    named = {_RENAMED.get(name, name): value for name, value in named.items() if name not in _WITHOUT_EFFECT}
    named = _abridged({name: value for name, value in named.items() if not _is_default(name, value)})
    if named.get("model_type") in ("sem", "cfa", "growth", "lavaan"):
        model_type = named.pop("model_type")  # Only lavaan() heeds it.
        named |= {"preset": model_type} if named.get("preset") == "lavaan" else {}
    arguments = named.pop("rotation_args", None) or {}
    if not isinstance(arguments, Mapping):
        raise ModelError("bad-option", "rotation_args maps names to values, as in {'geomin_epsilon': 0.01}.")
    for name, value in arguments.items():
        if (own := _ROTATION_ARGUMENTS.get(str(name).replace(".", "_"))) is None:
            raise _unsupported(f"{name!r:.60} in rotation_args", f"Only {' and '.join(_ROTATION_ARGUMENTS)} are.")
        named[own] = value
    return _mimicked(named) | named


def only_mimicked(given: Mapping[str, Any]) -> set[str]:
    """List the options that `mimic` sets and the user did not."""
    return translated(given).keys() - translated({**given, "mimic": "lavaan"}).keys()


def _is_default(name: str, value: Any) -> bool:
    """Say whether an argument only spells out what fedsem does anyway."""
    is_usual = isinstance(value, str | bool | int | float) and value in _AS_USUAL.get(name, ())
    return is_usual or name.startswith(_FAMILIES_WITHOUT_EFFECT)


def _is_ordinal(named: Mapping[str, Any]) -> bool:
    return bool(as_names_or_all(named.get("ordered")))


def _abridged(named: dict[str, Any]) -> dict[str, Any]:
    """Name the estimator that `se` and `test` spell out."""
    given = str(named.get("estimator") or (ORDINAL_ESTIMATOR if _is_ordinal(named) else "ML")).upper()
    for (estimator, test), (plain, *errors) in _SPELLED_OUT.items():
        is_spelled = given == estimator or (given == plain and dotted(named.get("se")) in errors)
        if is_spelled and dotted(named.get("test")) == test:
            return named | {"estimator": estimator, "test": None}
    return named


def dotted(value: Any) -> str:
    """lavaan reads Satorra-Bentler and satorra_bentler as satorra.bentler."""
    return re.sub("[-_]", ".", str(value).lower())


def _mimicked(named: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that `mimic` brings."""
    match str(named.get("mimic")).lower():
        case "mplus":
            is_tied = named.get("group") and not named.get("invariance")
            locations = "thresholds" if _is_ordinal(named) else "intercepts"
            tied = {"group_equal": ("loadings", locations)} if is_tied else {}
            is_likelihood = str(named.get("estimator", "ML")).upper() in ("ML", "MLR") and not _is_ordinal(named)
            return {"meanstructure": True, **tied, **({"missing": "fiml"} if is_likelihood else {})}
        case "eqs":
            return {"likelihood": "wishart"}
    return {}


def refuse_unsupported(name: str, value: Any, options: Collection[str]) -> None:
    """Raise if this rejected option, or its value, is one that lavaan has. Anything else is a slip."""
    if name not in options and (name.lower() in _UNSUPPORTED or name.startswith(_UNSUPPORTED_FAMILIES)):
        raise _unsupported(f"option {name:.60}", _ADVICE.get(name, "Leave it out."))
    if isinstance(value, str) and value.lower() in _UNSUPPORTED_VALUES.get(name, "").split():
        raise _unsupported(f"{name}={value!r}", _ADVICE.get(name, "The guide to models lists what is."))


def _unsupported(what: str, advice: str) -> UnsupportedError:
    return UnsupportedError("unsupported-option", f"lavaan's {what} is not supported. {advice}")
