"""Where two answers differ, and whether the answers themselves show that lavaan fell short."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from scipy import special

Answer = dict[str, Any]
Rows = dict[tuple[str, ...], dict[str, Any]]

_LIKELIHOOD_SCALE = ("chisq", "logl", "aic", "bic")
_ON_THE_BASELINE = ("baseline_chisq", "baseline_pvalue", "cfi", "tli", "nfi", "ifi", "rni")
_ON_THE_SATURATED = (*_ON_THE_BASELINE, "chisq", "pvalue", "rmsea", "srmr", "unrestricted_logl")
_HIGHER = 1e-3


class Disagreement(NamedTuple):
    name: str
    ours: float | None
    theirs: float

    def __str__(self) -> str:
        return f"{self.name}: {self.ours}, against {self.theirs}"


def differences(ours: Answer, theirs: Answer) -> Iterator[Disagreement]:
    """The tolerances cover lavaan's usual stopping error."""
    for name in sorted(ours["fit"].keys() & theirs["fit"].keys()):
        absolute = 5e-3 if any(part in name for part in _LIKELIHOOD_SCALE) and "factor" not in name else 3e-4
        yield from differ(name, ours["fit"][name], theirs["fit"][name], absolute, 1e-3 * ("scal" in name))
    got, want = _named(ours["parameters"]), _named(theirs["parameters"])
    yield from (Disagreement(f"{key} present", key in got, key in want) for key in got.keys() ^ want.keys())
    for key in (key for key in want if key in got):
        limits = {"est": (5e-3 * (want[key]["se"] or 0) + 1e-5, 1e-5), "se": (1e-5, 3e-3), "std_all_se": (1e-5, 3e-3)}
        for column, limit in (limits | dict.fromkeys(("std_lv", "std_all"), (1e-3, 1e-3))).items():
            yield from differ(f"{key} {column}", got[key][column], want[key].get(column), *limit)
    explained = {(row["variable"], _place(row)): row["r2"] for row in ours["r2"]}
    for key, row in _named(theirs.get("r2")).items():
        yield from differ(str(key), explained.get((key[0], key[3])), row["est"], 1e-3, 1e-3)
    indices = _named(ours["modification_indices"])
    for key, row in _named(theirs["modification_indices"]).items():
        for column in ("mi", "epc"):
            yield from differ(f"{key} {column}", indices.get(key, {}).get(column), row[column], 2e-3, 2e-3)


def shortfall(ours: Answer, theirs: Answer) -> str | None:
    """Where lavaan went wrong beside the model's own fit, if that accounts for every difference."""
    found = list(differences(ours, theirs))
    for kind, objective, measures in (
        ("lavaan's saturated model is below its maximum", _saturated, _ON_THE_SATURATED),
        ("lavaan's baseline model is below its maximum", _baseline, _ON_THE_BASELINE),
    ):
        if all(each.name.startswith(measures) for each in found) and objective(ours) > objective(theirs) + _HIGHER:
            return kind
    if all(each.name.startswith(_ON_THE_SATURATED) for each in found) and has_warned(theirs, "using EM;"):
        return "lavaan warns that its saturated model did not converge"
    is_under_one = not _measure(theirs, "df") * _measure(theirs, "chisq_scaling_factor") >= 1
    are_zero = all(re.fullmatch("rmsea.*_scaled", each.name) and each.theirs == 0 for each in found)
    if is_under_one and are_zero and _meets_definition(ours):
        return "lavaan gives 0 for a scaled RMSEA whose degrees of freedom are under 1 or undefined"
    is_singular = any(warning["code"] == "singular-information" for warning in ours["warnings"])
    if is_singular and all(each.name.endswith("se") and (each.ours, each.theirs) == (None, 0) for each in found):
        return "the information is singular, and lavaan gives standard errors of 0"
    return None


def _meets_definition(ours: Answer) -> bool:
    """At a scaled RMSEA's limits, the statistic is the 95% and the 5% quantile of its noncentral chi-square."""
    df = _measure(ours, "df") * _measure(ours, "chisq_scaling_factor")
    groups = len(ours["data"]["groups"])
    rows = _measure(ours, "ntotal") / groups - ("logl" not in ours["fit"])
    for limit, share in (("lower", 0.95), ("upper", 0.05)):
        noncentrality = _measure(ours, f"rmsea_ci_{limit}_scaled") ** 2 * df * rows
        if noncentrality > 0 and abs(special.chndtr(_measure(ours, "chisq"), df, noncentrality) - share) > 1e-4:
            return False
    return True


def is_same_fit(one: Answer, other: Answer) -> bool:
    """Whether two statements of one problem have the same fit measures, and standardized paths with their errors."""
    paths = [[row for row in each["parameters"] if row["op"] in ("~", "=~")] for each in (one, other)]
    pairs = [(one["fit"][name], value) for name, value in other["fit"].items()]
    pairs += [(row[name], its[name]) for row, its in zip(*paths, strict=True) for name in ("std_all", "std_all_se")]
    return not any(any(differ("", got, want, 1e-5, 1e-5)) for got, want in pairs)


def is_same_given_x(one: Answer, other: Answer) -> bool:
    """Whether two fits that treat the x differently have the same test, and the same paths with their errors."""
    paths = [[row for row in each["parameters"] if row["op"] in ("~", "=~")] for each in (one, other)]
    pairs = [(one["fit"].get(name), other["fit"].get(name)) for name in ("df", "chisq", "chisq_scaled")]
    pairs += [(row[name], its[name]) for row, its in zip(*paths, strict=True) for name in ("est", "se")]
    return not any(any(differ("", got, want, 1e-4, 1e-4)) for got, want in pairs)


def is_no_lower(ours: Answer, theirs: Answer) -> bool:
    """Whether fedsem's fit is at least as good, with the same degrees of freedom."""
    return ours["fit"]["df"] == theirs["fit"]["df"] and _model(ours) > _model(theirs) - 1e-6


def has_warned(theirs: Answer, *phrases: str) -> bool:
    return any(phrase in warning for warning in theirs["warnings"] for phrase in phrases)


def _saturated(answer: Answer) -> float:
    return _measure(answer, "unrestricted_logl") if "logl" in answer["fit"] else 0.0


def _baseline(answer: Answer) -> float:
    return _saturated(answer) - _measure(answer, "baseline_chisq") / 2


def _model(answer: Answer) -> float:
    return _measure(answer, "logl") if "logl" in answer["fit"] else -_measure(answer, "chisq") / 2


def _measure(answer: Answer, name: str) -> float:
    value = answer["fit"].get(name)
    return float("nan" if value is None else value)


def differ(
    name: str, got: float | None, want: float | None, absolute: float, relative: float
) -> Iterator[Disagreement]:
    if want is not None and (got is None or abs(got - want) > absolute + relative * abs(want)):
        yield Disagreement(name, got, want)


def _named(rows: list[dict[str, Any]] | None) -> Rows:
    found = {}
    for row in rows or ():
        if row["op"] not in ("==", "<", ">"):
            sides = [row["lhs"], "" if row["op"] == ":=" else row["rhs"]]
            left, right = sorted(sides) if row["op"] == "~~" else sides
            found[left, row["op"], right, _place(row)] = row
    return found


def _place(row: dict[str, Any]) -> str:
    return " ".join(filter(None, (row["group"], row["level"])))
