"""What a rule finds: the words for the custodian, and what would clear it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedsem_estimation.arrays import Floats, Ints


@dataclass(frozen=True)
class Finding:
    """It has counts and names, but never a value or a key."""

    rule: str
    detail: str
    shared: bool = False
    """Whether it concerns rows that linked peers hold too."""
    cause: str = ""
    """This tells one rule's findings apart, and stays the same when `detail` is reworded."""
    count: int = 0
    """How many people or clusters it concerns."""

    def covers(self, other: "Finding") -> bool:
        """Say whether a custodian who has seen this one has seen the other. One with no cause stands for its rule."""
        return self.rule == other.rule and (not self.cause or (self.cause == other.cause and self.count >= other.count))


@dataclass(frozen=True, repr=False)
class Dilution:
    """A difference that grows by each of the `pool`'s rows that is left out."""

    pool: Ints
    size: float
    wanted: int
    gains: Floats | float = 1
    """How much each of those rows would add."""


@dataclass(frozen=True, repr=False)
class Concern:
    """A finding with its remedies. If it has none, no protection clears it."""

    finding: Finding
    rows: Ints = field(default_factory=lambda: np.zeros(0, np.intp))
    """The table's rows that it exposes, as far as the release has them."""
    dilutions: Sequence[Dilution] = ()
    is_about_values: bool = False
    """Whether leaving out just these rows would tell a linked peer something about their values."""
    merges: bool = False
    """Whether merging strata clears it."""
    rations: bool = False
    """Whether it clears if a study's higher moments are released model by model."""
    is_lasting: bool = False
    """Whether some of it comes of earlier releases alone, so that leaving out further rows seldom clears it."""


def listed(names: Sequence[str], most: int = 1000) -> str:
    names = [*names[:most], f"{len(names) - most} more"] if len(names) > most else names
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names) or "no variables"


def people(count: int, unit: str = "row") -> str:
    one, many = ("cluster", "clusters") if unit == "cluster" else ("person", "people")
    return f"{count:,} {one if count == 1 else many}"
