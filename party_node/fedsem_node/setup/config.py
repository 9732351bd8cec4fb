"""The custodian's configuration file, as typed data."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

import fedsem_sources as sources
from fedsem_base.errors import ConfigError, DataError, newer_format
from fedsem_estimation.statistics.labels import number_label
from fedsem_node.disclosure import Rules
from fedsem_protocol.wire import transport

FORMAT = 1
LONGEST_NAME = 256
LONGEST_LABEL = 2000
DEFAULT_RULES = Rules.model_validate({})

ASSISTED_ASSUMPTION = (
    "Assisted linking is faster, but trusts that the coordinator's operator does not also run, or collude with, a "
    "linked node. Together they could open your rows."
)

_SQLITE = "sqlite:///"
_PLAINER = {
    "extra_forbidden": "There is no such setting.",
    "missing": "This setting is needed.",
    **dict.fromkeys(("tuple_type", "frozen_set_type"), "Write a list, in [square brackets]."),
    **dict.fromkeys(("model_type", "dict_type"), "Write settings, as in { name = value }."),
    "string_type": 'Write text, in "quotes".',
}
"""Where pydantic speaks of Python's types."""


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (info.context or Path()) / path.expanduser()


def _sqlite_beside_config(url: str, info: ValidationInfo) -> str:
    path = url.removeprefix(_SQLITE)
    return url if path == url else f"{_SQLITE}{_beside_config(Path(path), info)}"


_Path = Annotated[Path, AfterValidator(_beside_config)]
_Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
_Label = Annotated[str, Field(max_length=LONGEST_LABEL)]
_DatasetName = Annotated[str, Field(pattern=r"^[^/\x00-\x1f]{1,128}$")]
_Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f]{4}(-[0-9a-f]{4}){7}$")]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


Section = TypeVar("Section", bound=_Section)


class SourceSettings(_Section):
    path: _Path | None = None
    url: Annotated[str, AfterValidator(_sqlite_beside_config)] | None = Field(default=None, repr=False)
    table: str | None = None
    table_schema: str | None = Field(default=None, alias="schema")
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    footer_rows: int | None = None
    where: str | None = None
    missing: tuple[str | float, ...] | None = None
    guess_missing: bool | None = None
    exact_keys: bool | None = None
    settle_seconds: float = Field(default=2, ge=0, le=60, exclude=True)
    """How long a file must have gone unwritten before a running node reads it."""

    def resolved(self) -> sources.Source:
        return sources.Source(**self.model_dump(by_alias=True))

    @model_validator(mode="after")
    def _is_a_source(self) -> Self:
        try:
            self.resolved()
        except DataError as error:
            raise ValueError(error.message) from None
        return self


class Key(_Section):
    column: _Name
    namespace: _Name
    name: _Name | None = None

    @property
    def shared_name(self) -> str:
        return self.name or self.column


class VariableConfig(_Section):
    column: _Name | None = None
    type: sources.ColumnType = "number"
    label: _Label = ""
    missing: tuple[str | float, ...] = ()
    shareable: bool = False
    namespace: _Name | None = None
    levels: Annotated[tuple[_Name | float, ...], Field(max_length=1000)] = ()
    range: tuple[float, float] | None = None
    recode: dict[str, str | float] = {}

    def declared(self, name: str, exact_name: bool = False) -> sources.ColumnDeclaration:
        recode = tuple(self.recode.items())
        return sources.ColumnDeclaration(
            self.column or name, name, self.type, self.missing, recode, self.levels, self.range, exact_name=exact_name
        )

    @model_validator(mode="after")
    def _has_a_sound_range(self) -> Self:
        if self.range and (self.type == "text" or not self.range[0] <= self.range[1]):
            raise ValueError("`range` is the lowest and the highest value of a number, such as [0, 120].")
        return self

    def listed(self, name: str) -> transport.CatalogColumn:
        levels = tuple(level if isinstance(level, str) else number_label(level) for level in self.levels)
        return transport.CatalogColumn(name, self.type, self.label, levels, self.range, self.shareable, self.namespace)


class Consents(_Section):
    trusted: bool = False
    linking: bool = False
    assisted: bool = False
    missingness: bool = False


class DatasetConfig(_Section):
    source: SourceSettings
    label: _Label = ""
    researchers: tuple[_Name, ...] = ()
    key: Key | None = None
    known_columns: tuple[str, ...] = ()
    """The source's columns when it was drafted, so that a check can tell which are new or gone."""
    variables: dict[_Name, VariableConfig] = {}
    consent: Consents = Consents()
    rules: Rules = DEFAULT_RULES

    @property
    def columns(self) -> tuple[sources.ColumnDeclaration, ...]:
        """If an offered column goes, one that was known to differ from it only in spelling must not take its place."""
        local = {name: variable.column or name for name, variable in self.variables.items()}
        apart = sources.told_apart_by_spelling([*self.known_columns, *local.values()])
        return tuple(variable.declared(name, local[name] in apart) for name, variable in self.variables.items())

    def allows(self, researcher: str) -> bool:
        return researcher in self.researchers or transport.ANYONE in self.researchers

    @model_validator(mode="after")
    def _keeps_key_home(self) -> Self:
        for column in self.columns:
            if self.key and (column.local.strip() == self.key.column.strip() or column.name == self.key.shared_name):
                raise ValueError(f"{column.name} is the key, which cannot be offered as a variable too.")
        return self


class Coordinator(_Section):
    url: str = ""
    ca_file: _Path | None = None


class Limits(_Section):
    rounds_per_job: int = Field(default=1000, ge=1)
    jobs_per_day: int = Field(default=500, ge=0)


class NoticeSettings(_Section):
    urls: tuple[str, ...] = Field(default=(), repr=False)
    """Apprise's, which may hold passwords."""
    remind_hours: float = Field(default=24, gt=0)


class Config(_Section):
    format: int
    coordinator: Coordinator = Coordinator()
    limits: Limits = Limits()
    notices: NoticeSettings = NoticeSettings()
    peers: dict[str, _Fingerprint] = {}
    datasets: dict[_DatasetName, DatasetConfig] = {}

    def catalog(self) -> tuple[transport.CatalogEntry, ...]:
        """Only the datasets that offer something to someone."""
        return tuple(
            transport.CatalogEntry(
                name,
                tuple(variable.listed(shared) for shared, variable in dataset.variables.items()),
                dataset.researchers,
                dataset.label,
                dataset.key.shared_name if dataset.key else None,
                dataset.key.namespace if dataset.key else None,
                tuple(consent for consent, is_given in dataset.consent if is_given),
                bool(dataset.source.exact_keys),
                dataset.rules.hold_hours,
                dataset.rules.hold_hours if "hold_hours" in dataset.rules.model_fields_set else None,
            )
            for name, dataset in self.datasets.items()
            if dataset.variables and dataset.researchers
        )


def load_config(path: Path) -> Config:
    return validated(Config, read_document(path), str(path), path.parent)


def validated(section: type[Section], settings: Mapping[str, Any], what: str, folder: Path | None = None) -> Section:
    """Relative paths start from `folder`."""
    try:
        return section.model_validate(settings, context=folder)
    except ValidationError as error:
        problems = "".join(f"\n  {describe_problem(problem)}" for problem in error.errors())
    raise ConfigError("bad-configuration", f"{what} needs correcting:{problems}")


def read_document(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError("bad-configuration", f"{path} cannot be read as TOML: {error}") from None
    if isinstance(found := document.get("format"), int) and found > FORMAT:
        raise newer_format(path, found, FORMAT)
    return document


def describe_problem(problem: ErrorDetails) -> str:
    """Never with the value, which may be a database's password."""
    message = _PLAINER.get(problem["type"], problem["msg"])
    return ": ".join(filter(None, [".".join(map(str, problem["loc"])), message.removeprefix("Value error, ")]))
