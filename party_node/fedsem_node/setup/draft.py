"""The commented configuration that a custodian starts from. It offers nothing."""

import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

import fedsem_sources as sources
from fedsem_base.errors import ConfigError
from fedsem_node.disclosure import Rules
from fedsem_node.setup.config import (
    ASSISTED_ASSUMPTION,
    DEFAULT_RULES,
    FORMAT,
    Config,
    Limits,
    SourceSettings,
    validated,
)
from fedsem_node.setup.draft_variables import setting, variable_lines

_WIDTH = 100
_EXPORT_TIME = re.compile(r"(?<=.)(_DATA(_LABELS)?_\d{4}-\d\d-\d\d_\d{4}|_[A-Z][a-z]+[ +]\d\d?,[ +]\d{4}_\d\d\.\d\d)$")
"""REDCap and Qualtrics end a file's name with this, and a dataset outlasts its first export."""

_NODE = """\
# A fedsem node. Nothing is offered until you say so here.
# After a change, run `fedsem node check`. A running node applies it from the next job on.
format = {format}

[coordinator]
# `fedsem node enrol` fills this in. A change here needs a restart.

[peers]
# The nodes that may be in a job with yours. Add them with `fedsem node pin`.

[notices]
# Where to tell you of requests and faults, as Apprise URLs. Try them with `fedsem node notify`. For example:
# ["mailtos://USER:PASSWORD@smtp.example.org?from=node@example.org&to=you@example.org"]
urls = []

[limits]
rounds_per_job = {limits.rounds_per_job}
jobs_per_day = {limits.jobs_per_day}
"""

_DATASET = """
[datasets.{name}]
label = ""

# Who may use this dataset, by the names that the admin gave them. ["*"] is anyone the admin allows.
researchers = []

# Only if other sites hold more about the same people: the column that identifies a person, and the
# name that those sites agreed on for such identifiers. Keys themselves never leave this node.
# key = {{ column = "id", namespace = "nhs-number" }}

# The columns that the data had when this was drafted. `fedsem node check` tells you of any change.
known_columns = {known_columns}

[datasets.{name}.source]
{source}# You may add:
#   where        the rows to keep, such as "consent == 1 & visit == 'baseline'"
#   missing      codes that mean no value in any column, such as [-99, "n/a"]
#   skip_rows    how many rows under the names are not data; footer_rows is the same for the end
# and when a message asks for one: separator, decimal, encoding, header_row, sheet, schema, exact_keys.

[datasets.{name}.variables]
# Remove the # before each column that you offer. The name on the left is the one all sites use.
#   column     its name in your data, if that differs
#   type       "number" for models, "text" for groups and clusters, "category" for either use
#   missing    codes that mean no value, such as [-99, "n/a"]
#   recode     values to replace, such as {{ "Yes" = 1, "No" = 0 }}
#   levels     all the values that it may have. Researchers see them and may group by them
#   range      the lowest and highest possible number, such as [0, 120]. A value outside `levels`
#              or `range` stops the jobs that use the column
#   shareable  true lets linked sites be told this group or cluster for people they also hold
#   namespace  for clusters that other sites know by the same labels, such as "school-number"
{variables}

[datasets.{name}.consent]
# Let the coordinator see this site's own sums, not only the total over all sites.
trusted = false

# Let rows be linked by their key. Linked sites learn which of their people you hold too.
linking = false

{assumption}
assisted = false

# Let linked sites be told which cells of those people are empty, as analyses of incomplete data need.
missingness = false

[datasets.{name}.rules]
# A job that trips a rule waits for `fedsem node review`. These are the defaults.
{rules}
"""


def draft_node() -> str:
    return _NODE.format(format=FORMAT, limits=Limits())


def draft_dataset(settings: Mapping[str, Any], name: str | None = None, taken: Collection[str] = ()) -> str:
    """`settings` are those of the source. The dataset is named after its table or file, unless it has a `name`."""
    source = validated(SourceSettings, settings, "The source", Path.cwd())
    stem = _EXPORT_TIME.sub("", source.path.stem) if source.path else "data"
    name = name or re.sub(r"[^\w.-]+", "-", source.table or stem)
    validated(Config, {"format": FORMAT, "datasets": {name: {"source": settings}}}, "The dataset's name")
    if name in taken:
        raise ConfigError("dataset-exists", f"There already is a dataset {name}. Give this one another --name.")
    if source.where is None:
        source = source.model_copy(update={"where": sources.first_event(source.resolved())})
    columns = sources.preview(source.resolved())
    # Whole numbers could be categories too, but letting researchers group by a column is the custodian's choice.
    declared = [sources.ColumnDeclaration(c.name, c.name, "text" if c.type == "text" else "number") for c in columns]
    found = sources.profile(source.resolved(), declared)
    stated = source.model_dump(mode="json", by_alias=True, exclude_none=True)
    return _DATASET.format(
        name=tomlkit.key(name).as_string(),
        known_columns=_wrapped_list(found.columns),
        source=tomlkit.dumps(stated | {name: value for name, value in found.settings.items() if name not in stated}),
        variables="\n".join(variable_lines(columns, found)),
        assumption=textwrap.fill(ASSISTED_ASSUMPTION, _WIDTH, initial_indent="# ", subsequent_indent="# "),
        rules="\n".join(_rule_lines()),
    )


def _wrapped_list(names: Sequence[str]) -> str:
    lines = [""]
    for name in (f" {tomlkit.string(name).as_string()}," for name in names):
        if lines[-1] and len(lines[-1]) + len(name) > _WIDTH:
            lines.append("")
        lines[-1] += name
    return "[" + "".join(f"\n {line}" for line in lines) + "\n]"


def _rule_lines() -> Iterator[str]:
    for name, default in DEFAULT_RULES.model_dump(mode="json").items():
        yield f"# {setting(name, default)}  # {Rules.model_fields[name].description}"
