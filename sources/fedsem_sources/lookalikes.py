"""Labels that were probably meant to be one, such as `south`, `SOUTH` and `south.`. They are kept apart."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection

_MOST_LABELS = 1000
"""More than these are identifiers, which are not typed by hand."""


def lookalikes(labels: Collection[str]) -> list[list[str]]:
    """The sets of labels that differ only in case, width, spaces or a final mark."""
    alike = defaultdict(list)
    for label in labels if len(labels) <= _MOST_LABELS else ():
        alike["".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".,;")].append(label)
    return [spellings for spellings in alike.values() if len(spellings) > 1]
