"""The commands that work on saved results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import fedsem
from fedsem.api.results import CheckSet, Result, ResultSet
from fedsem.api.saved import load
from fedsem.cli.flags import with_flags
from fedsem.cli.models import short_names
from fedsem.cli.showing import OutputFlags
from fedsem_base.errors import DataError

_SAVED = "JSON from --output or --json, or from the HTTP API."


@with_flags
def compare(
    files: Annotated[list[Path], typer.Argument(metavar="RESULT...", help=_SAVED)], *, output_flags: OutputFlags
) -> None:
    """The results must be fits to the same rows and variables. Only nested models are tested."""
    output_flags.check(files)
    results: dict[str, Result] = {}
    for name, file in zip(short_names(list(map(str, files))), files, strict=True):
        match load(file):
            case Result() as result:
                results[name] = result
            case ResultSet() as several:
                results |= {f"{name}/{model}" if len(files) > 1 else model: each for model, each in several.items()}
            case _:
                raise DataError("not-a-result", f"{file} holds no fit. Give the results of fits.")
    output_flags.show(fedsem.compare(results))


@with_flags
def report(
    file: Annotated[Path, typer.Argument(metavar="RESULT", help=_SAVED)],
    *,
    model: Annotated[str | None, typer.Option(help="Of several models in the file, only the one of this name.")] = None,
    output_flags: OutputFlags,
) -> None:
    """With --output, only the files are written."""
    output_flags.check([file])
    saved = load(file)
    if model is not None:
        models: Mapping[str, Any] = saved if isinstance(saved, ResultSet | CheckSet) else {}
        if model not in models:
            raise DataError("unknown-model", f"{file} has no model {model}. It has {', '.join(models) or 'only one'}.")
        saved = models[model]
    if output_flags.output and not (output_flags.as_json or output_flags.as_csv):
        output_flags.write(saved)
    else:
        output_flags.show(saved)
