"""A draft is the content of an editor's form, valid or not."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, repeat
from typing import Any, Self

from starlette.datastructures import QueryParams

from fedsem_base.errors import DataError, ModelError
from fedsem_coordinator.jobs.request import JobRequest
from fedsem_coordinator.pages.controls import controls, entries_of
from fedsem_coordinator.pages.kept import Fields
from fedsem_estimation.limits import MAX_MODELS, require_at_most

_TERMS = ("title", "purpose", "ends", "colleagues", "variable", "more_variables", "more_groups", "wait_for_nodes")


@dataclass(frozen=True)
class Model:
    name: str
    text: str


@dataclass(frozen=True)
class Draft:
    datasets: Sequence[str] = ()
    models: Sequence[Model] = (Model("", ""),)
    mode: str = "ring"
    options: dict[str, list[str]] = field(default_factory=dict)
    """This maps the name of each option's control that is filled in to its lines."""
    terms: dict[str, list[str]] = field(default_factory=dict)
    """This does the same for the other controls, most of which only a study has."""

    @classmethod
    def of_form(cls, form: Fields) -> Self:
        def given(name: str) -> list[str]:
            return [str(value).replace("\r\n", "\n") for value in form.getlist(name)]

        def filled(names: Iterable[str]) -> dict[str, list[str]]:
            return {name: lines for name in names if (lines := _lines(given(name)))}

        texts = given("model") or [""]
        require_at_most(len(texts), MAX_MODELS, "models")
        models = list(map(Model, chain(map(str.strip, given("model_name")), repeat("")), texts))
        return cls(given("dataset"), models, str(form.get("mode", "ring")), filled(controls()), filled(_TERMS))

    @classmethod
    def of_job(cls, request: JobRequest, datasets: Sequence[str]) -> Self:
        terms = {"wait_for_nodes": ["yes"]} if request.wait_for_nodes else {}
        return cls(datasets, models_of(request.model, request.name), request.mode, entries_of(request.options), terms)

    def fields(self) -> Fields:
        """Return what the editor's form would send."""
        given = {
            "model": [model.text for model in self.models],
            "model_name": [model.name for model in self.models],
            "dataset": list(self.datasets),
            "mode": [self.mode],
        }
        given |= self.options | self.terms
        return QueryParams([(name, value) for name, values in given.items() for value in values])

    @property
    def written(self) -> list[Model]:
        return [model for model in self.models if model.text.strip()]

    def with_another_model(self) -> Self:
        """Add a copy of the last model, since models that are compared differ little."""
        taken = {model.name for model in self.models}
        models = []
        for place, model in enumerate([*self.models, Model("", self.models[-1].text)], 1):
            name = model.name or next(name for number in count(place) if (name := f"m{number}") not in taken)
            taken.add(name)
            models.append(Model(name, model.text))
        return replace(self, models=models)

    def term(self, name: str) -> str:
        return "\n".join(self.terms.get(name, ()))

    def option_values(self, inherited: Mapping[str, list[str]] | None = None) -> dict[str, Any]:
        """Return the options whose controls differ from those `inherited`."""
        inherited = inherited or {}
        changed = [name for name in controls() if self.options.get(name) != inherited.get(name)]
        return {name: controls()[name].value(self.options.get(name, ())) for name in changed}

    def chosen_datasets(self) -> Sequence[str]:
        if not self.datasets:
            raise DataError("no-datasets", "Choose at least one dataset.")
        return self.datasets

    def model(self) -> str | dict[str, str]:
        if not self.written:
            raise ModelError("empty-model", "Write a model first.")
        if len(self.written) == 1:
            return self.written[0].text
        named = {model.name: model.text for model in self.written if model.name}
        if len(named) < len(self.written):
            raise ModelError("bad-model-name", "Give each model a name of its own.")
        return named


def models_of(model: str | Mapping[str, str] | None, name: str | None = None) -> list[Model]:
    return [Model(*each) for each in model.items()] if isinstance(model, Mapping) else [Model(name or "", model or "")]


def _lines(given: Iterable[str]) -> list[str]:
    lines = [line for entry in given for line in entry.split("\n")]
    return [line.strip() for line in lines if line.strip()]
