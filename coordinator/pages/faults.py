"""Faults in an address or a form, put for a person to read."""

from collections.abc import Mapping, Sequence
from typing import Any

from estimation.errors import FedsemError, ModelError


def invalid_input(faults: Sequence[Mapping[str, Any]]) -> FedsemError:
    """From pydantic's list of errors."""
    said = (f"{'.'.join(map(str, fault['loc'])).removeprefix('query.'):.100}: {fault['msg']}." for fault in faults[:3])
    return ModelError("invalid-request", " ".join(said))
