"""Every problem of a node's set-up and data, found in one go, and what the node offers as it stands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedsem_base.address import checked_url, trusted_roots
from fedsem_base.errors import DataError, FedsemError
from fedsem_base.files import require_private
from fedsem_node.home import NodeHome
from fedsem_node.records import open_records
from fedsem_node.service.dataset import spool_for
from fedsem_node.setup.config import (
    ASSISTED_ASSUMPTION,
    DEFAULT_RULES,
    FORMAT,
    Config,
    DatasetConfig,
    describe_problem,
    read_document,
)
from fedsem_node.setup.credentials import load_credentials
from fedsem_node.setup.data_profile import DatasetProfile, describe_profile, profile_dataset
from fedsem_node.upkeep.delivery import check_urls
from fedsem_protocol.node.pseudonymizers import can_link_directly
from fedsem_sources import SourceProfile, load


@dataclass
class Checkup:
    problems: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list, repr=False)
    """Lines for the custodian alone, as they include the profiles."""
    profiles: dict[str, DatasetProfile] = field(default_factory=dict, repr=False)
    terms: dict[str, list[str]] = field(default_factory=dict)
    """On what terms each dataset is offered."""

    @contextmanager
    def noting(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except FedsemError as error:
            self.problems.append(f"{place}{error}")


def check(home: NodeHome) -> Checkup:
    home.require()
    checkup = Checkup()
    with checkup.noting():
        if not load_credentials(home).enrolled:
            checkup.facts.append("Not enrolled yet: run `fedsem node enrol`.")
        else:
            with open_records(home) as records:
                records.continuity.require()
    with checkup.noting():
        config = _sound_part(read_document(home.config), home.folder, checkup.problems)
        _check_connection(config, checkup)
        for name, dataset in config.datasets.items():
            _check_dataset(home, name, dataset, checkup)
        _check_notices(config, checkup)
        if config.notices.urls or any(dataset.source.url for dataset in config.datasets.values()):
            require_private(home.config)
    return checkup


def _sound_part(document: dict[str, Any], folder: Path, problems: list[str]) -> Config:
    """Set aside what is wrong, so that the rest and its data can be checked too."""
    is_pruned = False
    while True:
        try:
            return Config.model_validate(document, context=folder)
        except ValidationError as error:
            found = error.errors()
        problems += [describe_problem(problem) for problem in found if not (is_pruned and problem["type"] == "missing")]
        places = [_holder(document, problem["loc"]) for problem in found]
        for table, name in places:
            table.pop(name, None)
        document["format"], is_pruned = FORMAT, True


def _holder(document: dict[str, Any], place: Sequence[str | int]) -> tuple[dict[str, Any], str]:
    """The innermost setting along this path that the document has, as its table and its name."""
    name, *rest = map(str, place)
    inner = document.get(name)
    return _holder(inner, rest) if rest and isinstance(inner, dict) and rest[0] in inner else (document, name)


def _check_connection(config: Config, checkup: Checkup) -> None:
    if config.coordinator.url:
        with checkup.noting("coordinator.url: "):
            checked_url(config.coordinator.url)
    if config.coordinator.ca_file:
        with checkup.noting("coordinator.ca_file: "):
            trusted_roots(config.coordinator.ca_file)
    checkup.facts.append(f"Pinned peers: {', '.join(config.peers) or 'none'}")


def _check_notices(config: Config, checkup: Checkup) -> None:
    with checkup.noting("notices.urls: "):
        check_urls(config.notices.urls)
    if not config.notices.urls:
        checkup.facts.append("Nobody is told when a request waits. Add `urls` under [notices].")


def _check_dataset(home: NodeHome, name: str, dataset: DatasetConfig, checkup: Checkup) -> None:
    checkup.facts.append(f"Dataset {name}")
    with checkup.noting(f"datasets.{name}.source: "):
        source = dataset.source.resolved()
        key = dataset.key.column if dataset.key else None
        problems = load(source, dataset.columns, key, spool_for(source, home.spool)).problems
        checkup.problems += [f"datasets.{name}: {problem}" for problem in problems.values()]
    with suppress(DataError):  # the same fault has just been noted
        checkup.profiles[name] = profile = profile_dataset(dataset)
        checkup.facts += [f"  {line}" for line in describe_profile(profile)]
        checkup.problems += [f"datasets.{name}: {problem}" for problem in _emptiness(profile.source)]
    if dataset.consent.linking and not (dataset.consent.assisted or can_link_directly()):
        checkup.problems.append(
            f"datasets.{name}.consent: Direct linking needs the package seal-python, which this Python lacks. "
            "Use a system and a Python that the README lists for it, or add the consent `assisted`."
        )
    checkup.terms[name] = list(_terms(dataset))
    checkup.facts += [f"  {line}" for line in checkup.terms[name]]


def _emptiness(profile: SourceProfile) -> Iterator[str]:
    if not profile.rows:
        yield "The data has no rows. Check the export, and the settings `where`, `header_row` and `skip_rows`."
    for variable in profile.variables:
        if variable.blanks == profile.rows > 0:
            yield f"{variable.name} has no value in any row. Check the export, or stop offering it."


def _terms(dataset: DatasetConfig) -> Iterator[str]:
    yield f"Offers: {', '.join(dataset.variables) or 'nothing yet. Remove the # before each variable that you offer.'}"
    if dataset.source.where:
        yield f"Only the rows where: {dataset.source.where}"
    yield f"To: {', '.join(dataset.researchers) or 'nobody yet. Name them in `researchers`.'}"
    yield f"Consents: {', '.join(name for name, is_given in dataset.consent if is_given) or 'none'}"
    if shareable := [name for name, variable in dataset.variables.items() if variable.shareable]:
        yield f"Linked peers may be told: {', '.join(shareable)}"
    if dataset.consent.linking and dataset.consent.assisted:
        yield ASSISTED_ASSUMPTION
    elif dataset.key and not dataset.consent.linking:
        yield "It has a key but no consent to linking, so it refuses jobs that would link its rows."
    defaults = DEFAULT_RULES.model_dump(mode="json")
    for setting, value in dataset.rules.model_dump(mode="json").items():
        if value != defaults[setting]:
            yield f"Changed rule: {setting} = {value}"
