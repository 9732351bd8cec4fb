"""Reading results back from JSON."""

import json
from pathlib import Path

import msgspec

from fedsem.api.description import Description
from fedsem.api.output import FORMAT, File
from fedsem.api.results import Check, CheckSet, Comparison, Result, ResultSet
from fedsem_base.errors import DataError
from fedsem_estimation import result as records
from fedsem_estimation.description import DescriptionRecord


class _Stamp(msgspec.Struct):
    format: int = FORMAT
    """The field is absent from what HTTP and `--json` give."""


def load(path: File) -> Result | ResultSet | Comparison | Check | CheckSet | Description:
    """Read the JSON that `save` wrote, `--json` printed, or a coordinator returned."""
    try:
        fields = json.loads(Path(path).expanduser().read_bytes())  # This also reads PowerShell's UTF-16.
        if (version := msgspec.convert(fields, _Stamp).format) > FORMAT:
            raise DataError(
                "newer-format", f"{path} has format {version}, and this fedsem reads format {FORMAT}. Upgrade fedsem."
            )
        if "results" in fields:
            return ResultSet(msgspec.convert(fields, records.ResultSetRecord))
        if "models" in fields:
            return Comparison(msgspec.convert(fields, records.ComparisonRecord))
        if "checks" in fields:
            return CheckSet(msgspec.convert(fields, records.CheckSetRecord))
        if "identified" in fields:
            return Check(msgspec.convert(fields, records.CheckRecord))
        if "found" in fields:
            return Description(msgspec.convert(fields, DescriptionRecord))
        return Result(msgspec.convert(fields, records.ResultRecord))
    except OSError as error:
        raise DataError("unreadable-result", f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise DataError(
            "unreadable-result", f"{path} is not a saved result ({error}). Save one with --output NAME.json."
        ) from None
