"""One case as both programs fit it. lavaan's answers are kept in a folder, under a digest of what it was asked."""

import hashlib
import json
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import polars as pl

import fedsem
from validation.differences import Answer


@dataclass(frozen=True, eq=False)
class Trial:
    folder: Path
    model: str
    options: Answer
    frame: pl.DataFrame
    for_lavaan: Answer = field(default_factory=dict)
    """These arguments go to lavaan alone."""

    def with_options(self, **options: object) -> "Trial":
        return replace(self, options=self.options | options)

    def with_arguments(self, **arguments: object) -> "Trial":
        changed = replace(self, for_lavaan=self.for_lavaan | arguments)
        vars(changed)["ours"] = self.ours
        return changed

    @cached_property
    def ours(self) -> Answer:
        try:
            return dict(fedsem.fit(self.model, self.frame, **self.options).to_dict())
        except fedsem.FedsemError as error:
            return {"error": str(error), "code": error.code}

    @cached_property
    def theirs(self) -> Answer:
        ask_lavaan([self])
        return dict(json.loads(self.path.with_suffix(".lavaan.json").read_text()))

    @property
    def used(self) -> pl.DataFrame:
        """Under FIML, those rows are used that have every fixed x and some variable at level 1."""
        blocks = self.ours["blocks"]
        frame = self.frame.drop_nulls([name for block in blocks for name in block["fixed_x"]])
        return frame.filter(pl.any_horizontal(pl.col(blocks[0]["observed"]).is_not_null()))

    @cached_property
    def path(self) -> Path:
        """Write the case for lavaan to read."""
        case = json.dumps({"model": self.model, "options": self.options, "arguments": self.for_lavaan})
        rows = self.frame.write_csv()
        path = self.folder / f"{hashlib.sha256((case + rows).encode()).hexdigest()[:16]}.json"
        path.write_text(case)
        path.with_suffix(".csv").write_text(rows)
        return path


def ask_lavaan(trials: Iterable[Trial]) -> None:
    """Have one R process answer those that have no answer yet."""
    if new := [each.path for each in trials if not each.path.with_suffix(".lavaan.json").exists()]:
        subprocess.run([os.environ.get("RSCRIPT", "Rscript"), Path(__file__).with_name("answer.R"), *new], check=True)
