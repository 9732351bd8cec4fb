"""Read an option's value as Python, R, a command line or a form may give it."""

import re
from typing import Any


def as_list(value: Any) -> Any:
    """R makes no difference between one name and a list of one."""
    return (value,) if isinstance(value, str) else () if value is None else value


def as_names_or_all(value: Any) -> Any:
    """A command line or a form can only spell out true and false."""
    names = as_list(value)
    word = str(names[0]).lower() if isinstance(names, list | tuple) and len(names) == 1 else None
    return word == "true" if word in ("true", "false") else names


def as_definitions(value: Any) -> Any:
    """Definitions may also be given as texts of the form `name = expression`, or as lines of one text."""
    if not isinstance(value, str | list | tuple):
        return value or {}
    lines = [str(line) for line in (value.splitlines() if isinstance(value, str) else value) if str(line).strip()]
    pairs = [re.fullmatch(r"\s*([^\s=<>!:]+)\s*(?:=(?!=)|<-|:=)(.*)", line, re.DOTALL) for line in lines]
    found = {pair[1]: pair[2].strip() for pair in pairs if pair}
    if len(found) < len(lines):
        raise ValueError("write each definition once, as name = expression")
    return found


def as_kinds(value: Any) -> Any:
    """In lavaan, "" and "none" hold nothing equal."""
    return () if isinstance(value, str) and value in ("", "none") else as_list(value)


def as_text(value: Any) -> Any:
    return ("\n".join(map(str, value)) if isinstance(value, list | tuple) else value) or None
