"""The options of a fit as the controls of a form. Each is derived from `Options`, so a new option needs no work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from fedsem_coordinator.studies.study import StudyStatus
from fedsem_estimation.options import Options, read_options

Kind = Literal["choice", "switch", "ticks", "lines", "pairs", "number", "text"]

_OTHER = "Advanced"
_SECTIONS = {
    "Estimation": ("preset", "estimator", "missing", "ordered", "std_lv", "auxiliary"),
    "Preparing the data": ("where", "define", "sampling_weights"),
    "Groups and clusters": ("group", "cluster", "invariance", "group_equal", "group_order", "group_partial"),
    "Errors and intervals": (
        *("se", "test", "bootstrap", "boot_ci_type"),
        *("confidence", "monte_carlo", "seed", "information"),
    ),
    "Further output": (
        *("modification_indices", "effects", "paths", "residuals", "matrices"),
        *("reliability", "score_tests", "simple_slopes", "vcov", "wald"),
    ),
    "Exploratory factors": ("rotation", "orthogonal_rotation", "rotation_se", "geomin_epsilon"),
    _OTHER: (),
}
"""An option that is in no section is in the last."""

_LABELS = {
    "missing": "Missing data",
    "ordered": "Ordinal variables",
    "std_lv": "Standardize factors",
    "where": "Filter",
    "define": "Definitions",
    "invariance": "Invariance sequence",
    "group_equal": "Equal across groups",
    "group_partial": "Exempt parameters",
    "se": "Standard errors",
    "bootstrap": "Bootstrap draws",
    "boot_ci_type": "Bootstrap intervals",
    "auxiliary": "Auxiliary variables",
    "confidence": "Confidence level",
    "monte_carlo": "Monte Carlo draws",
    "paths": "Indirect paths",
    "residuals": "Residual moments",
    "matrices": "Model matrices",
    "vcov": "Covariances of the estimates",
    "rotation_se": "Errors after rotation",
    "wald": "Wald test",
    "meanstructure": "Mean structure",
    "fixed_x": "Fixed covariates",
    "orthogonal": "Orthogonal factors",
}
"""Any other option is labelled with its name."""

_AS_IN_LAVAAN = ("auto_", "int_", "orthogonal_x", "orthogonal_y")
_EXAMPLES = {"where": "age >= 12", "define": "stress = s1 + s2 + (6 - s3)", "wald": "a == b"}
_ALL = "(all)"
_HELP = {
    "where": "Use only the rows where this is true. Join conditions with & or |, and quote text.",
    "define": "New variables, one on each line.",
    "ordered": f"Their names, or {_ALL} for every endogenous observed variable.",
    "group_partial": "Parameters that may still differ across groups, such as x3~1 or f=~x2.",
}
"""These stand in for descriptions that speak of Python, or that repeat the example."""


@dataclass(frozen=True)
class Control:
    name: str
    kind: Kind
    choices: tuple[str, ...] = ()
    takes_all: bool = False
    """The option takes True in place of a list of names."""

    @property
    def label(self) -> str:
        return _LABELS.get(
            self.name, self.name if self.name.startswith(_AS_IN_LAVAAN) else self.name.replace("_", " ").capitalize()
        )

    @property
    def help(self) -> str:
        return _HELP.get(self.name) or Options.model_fields[self.name].description or ""

    @property
    def default(self) -> Any:
        return Options.model_fields[self.name].get_default(call_default_factory=True)

    @property
    def hint(self) -> str:
        """Return what the control shows while it is empty."""
        if self.name == "estimator":
            return "ML (WLSMV if ordinal)"
        if self.kind in ("choice", "number"):
            usual = "".join(self._written(self.default))
            return usual if self.kind == "number" else f"default ({usual})" if usual else "automatic"
        if self.name in _EXAMPLES:
            return f"such as {_EXAMPLES[self.name]}"
        return "" if self.kind == "text" else f"One on each line{f', or {_ALL}' if self.takes_all else ''}"

    def entries(self, options: Options) -> list[str]:
        """Return the form's entries. An option that was never set has none, since its default may follow others."""
        return self._written(getattr(options, self.name)) if self.name in options.model_fields_set else []

    def value(self, entries: Sequence[str]) -> Any:
        """Return the option's value, mostly as text, which `read_options` converts."""
        if not entries:
            return self.default
        if self.takes_all and list(entries) == [_ALL]:
            return True
        if self.kind in ("switch", "choice") and entries[0] in ("yes", "no"):
            return entries[0] == "yes"
        return list(entries) if self.kind in ("lines", "ticks", "pairs") else "\n".join(entries)

    def _written(self, value: Any) -> list[str]:
        if value is None or (value is False and self.kind != "choice"):
            return []
        if isinstance(value, bool):
            return [_ALL if self.takes_all else "yes" if value else "no"]
        if self.kind == "pairs":
            return [f"{name} = {' '.join(str(text).splitlines())}" for name, text in dict(value).items()]
        return list(map(str, value)) if isinstance(value, tuple | list) else str(value).splitlines()


@cache
def controls() -> dict[str, Control]:
    schema = Options.model_json_schema()
    return {name: _control(name, _forms(field, schema)) for name, field in schema["properties"].items()}


def entries_of(options: Options) -> dict[str, list[str]]:
    return {name: entries for name, control in controls().items() if (entries := control.entries(options))}


def study_options(study: StudyStatus) -> Options:
    """Return a study's options, with its first grouping as the group."""
    return read_options(study.options | ({"group": study.groupings[0]} if study.groupings else {}))


def sections() -> dict[str, list[Control]]:
    placed = {name for names in _SECTIONS.values() for name in names}
    named = _SECTIONS | {_OTHER: tuple(name for name in controls() if name not in placed)}
    found = {title: [controls()[name] for name in names if name in controls()] for title, names in named.items()}
    return {title: section for title, section in found.items() if section}


def _forms(field: Mapping[str, Any], schema: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """List the alternatives that a field's JSON schema allows."""
    if "$ref" in field:
        return _forms(schema["$defs"][field["$ref"].rpartition("/")[2]], schema)
    return [form for each in field["anyOf"] for form in _forms(each, schema)] if "anyOf" in field else [field]


def _control(name: str, forms: Sequence[Mapping[str, Any]]) -> Control:
    by_type = {form.get("type"): form for form in forms}
    if "object" in by_type:
        return Control(name, "pairs")
    if "array" in by_type:
        choices = _choices(by_type["array"].get("items", {}))
        return Control(name, "ticks" if choices else "lines", choices, takes_all="boolean" in by_type)
    if by_type.keys() == {"boolean"} and Options.model_fields[name].default is False:
        return Control(name, "switch")
    if all(_choices(form) or form.get("type") == "null" for form in forms):
        return Control(name, "choice", tuple(choice for form in forms for choice in _choices(form)))
    return Control(name, "text" if "string" in by_type else "number")


def _choices(form: Mapping[str, Any]) -> tuple[str, ...]:
    if form.get("type") == "boolean":
        return "yes", "no"
    return tuple(map(str, form.get("enum", [form["const"]] if "const" in form else [])))
