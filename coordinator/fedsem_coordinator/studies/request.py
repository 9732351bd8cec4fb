"""What a researcher asks of a study, and what the fits in it inherit."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from fedsem_base.errors import ModelError
from fedsem_coordinator.jobs.request import Datasets, JobMode, Models, Name, UnreadOptions
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.lavaan_options import only_mimicked
from fedsem_estimation.limits import MAX_VARIABLES
from fedsem_estimation.options import Options, read_options
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.study import plan_study

_OF_ANY_GROUPING = ("group_equal", "group_partial", "invariance")
_OF_ONE_MODEL = ("constraints", "wald")
"""These name labels, so they belong to the model that they were written for."""


class StudyRequest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    title: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    purpose: Annotated[str, StringConstraints(max_length=5000)] = Field("", description="For the custodians to read.")
    model: Models | None = Field(None, description="The widest model that you expect, or several by name.")
    variables: list[Name] = Field([], max_length=MAX_VARIABLES, fail_fast=True, description="Any further variables.")
    datasets: Datasets = None
    mode: JobMode = "ring"
    options: UnreadOptions = Field({}, description="As for a job, except that `group` may list several columns.")
    researchers: list[Name] = Field([], max_length=100, fail_fast=True, description="Colleagues who may use it too.")
    ends: date | None = Field(None, description="Its last day, in UTC. By default the admin's limit, which is a year.")

    def needs(self) -> tuple[DataNeeds, Analysis | None]:
        """Return what the study needs, and its widest model. Raise if either cannot be fitted."""
        options = self._read_options()
        widest = Analysis(self.model, options) if self.model else None
        return plan_study(self.model, self.variables, options, self._groupings()[1:]), widest

    def inherited(self) -> dict[str, Any]:
        """Return the options that were given, in their usual spelling. Of several groupings, none is the default."""
        # What mimic brings depends on the other options, so each fit works it out again.
        given = self._read_options().model_dump(exclude_unset=True, exclude=only_mimicked(self.options))
        return given | {"group": None} if len(self._groupings()) > 1 else given

    def _groupings(self) -> list[Any]:
        group = self.options.get("group")
        groups = group if isinstance(group, list) else [group]
        if not all(isinstance(name, str) and name for name in groups[1:]):
            raise ModelError("bad-option", "Option group must be a column's name, or a list of names.")
        return groups

    def _read_options(self) -> Options:
        first = {"group": next(iter(self._groupings()), None)} if "group" in self.options else {}
        return read_options(self.options | first)


def fit_options(inherited: Mapping[str, Any], overrides: Mapping[str, Any], model: str, is_widest: bool) -> Options:
    """Combine a study's options with a fit's own, and leave out those of the study's that no longer apply."""
    own = {name.replace(".", "_"): value for name, value in overrides.items()}
    group = own.get("group", inherited.get("group"))
    was_ordinal = bool(inherited.get("ordered"))
    is_ordinal = bool(read_options({"ordered": own["ordered"]}).ordered) if "ordered" in own else was_ordinal
    dropped = [
        *(() if is_ordinal == was_ordinal else ("estimator",)),
        *(() if group else _OF_ANY_GROUPING),
        *(() if group == inherited.get("group") else ("group_order",)),
        *(() if is_widest else _OF_ONE_MODEL),
    ]
    kept = {name: value for name, value in inherited.items() if name not in dropped}
    if kept.get("group_partial") and not is_widest:
        names = _names(model)
        kept["group_partial"] = [parameter for parameter in kept["group_partial"] if _names(parameter) <= names]
    options = read_options(kept | own)
    if "define" in own:
        return options.model_copy(update={"define": {**inherited.get("define", {}), **options.define}})
    return options


def _names(text: str) -> set[str]:
    """Find the variables in a model or a parameter, leaving out an intercept's 1 and a threshold's t1."""
    return set(re.findall(r"[^\s=~+*:;<>(),|]+", re.sub(r"\|\s*t\d+", "", text))) - {"1"}
