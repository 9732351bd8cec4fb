"""Compare fedsem with lavaan on seeded random models: python -m validation.against_lavaan FOLDER.

The folder keeps each case and lavaan's answer, so a second run needs no R. RSCRIPT names the Rscript to use.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fedsem
from validation.cases import FAMILIES, make_case

Rows = dict[tuple[str, ...], dict[str, Any]]

CASES = {"complete": 300, "incomplete": 60, "two-level": 40}
LIKELIHOOD_SCALE = ("chisq", "logl", "aic", "bic")


def named(rows: list[dict[str, Any]] | None) -> Rows:
    found = {}
    for row in rows or ():
        if row["op"] not in ("==", "<", ">"):
            sides = [row["lhs"], "" if row["op"] == ":=" else row["rhs"]]
            left, right = sorted(sides) if row["op"] == "~~" else sides
            found[left, row["op"], right, row["group"] or row["level"] or ""] = row
    return found


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[str]:
    """The tolerances cover lavaan's own stopping error."""

    def differ(name: object, got: float | None, want: float | None, absolute: float, relative: float) -> Iterator[str]:
        if want is not None and (got is None or abs(got - want) > absolute + relative * abs(want)):
            yield f"{name}: {got}, lavaan {want}"

    if not ours["converged"]:
        yield "did not converge"
    for name in sorted(ours["fit"].keys() & theirs["fit"].keys()):
        absolute = 5e-3 if any(part in name for part in LIKELIHOOD_SCALE) and "factor" not in name else 3e-4
        yield from differ(name, ours["fit"][name], theirs["fit"][name], absolute, 1e-3 * ("scal" in name))
    got, want = named(ours["parameters"]), named(theirs["parameters"])
    yield from (f"{key}: only in {'fedsem' if key in got else 'lavaan'}" for key in got.keys() ^ want.keys())
    for key in (key for key in want if key in got):
        limits = {"est": (5e-3 * (want[key]["se"] or 0) + 1e-5, 1e-5), "se": (1e-5, 3e-3)}
        for column, limit in (limits | dict.fromkeys(("std_lv", "std_all"), (1e-3, 1e-3))).items():
            yield from differ((*key, column), got[key][column], want[key][column], *limit)
    indices = named(ours["modification_indices"])
    for key, row in named(theirs["modification_indices"]).items():
        for column in ("mi", "epc"):
            yield from differ((*key, column), indices.get(key, {}).get(column), row[column], 2e-3, 2e-3)


def compare(path: Path) -> list[str]:
    case, theirs = json.loads(path.read_text()), json.loads(path.with_suffix(".lavaan.json").read_text())
    try:
        ours = fedsem.fit(case["model"], path.with_suffix(".csv"), **case["options"]).to_dict()
    except fedsem.FedsemError as error:
        return [] if "error" in theirs else [f"refused: {error}", *theirs["warnings"]]
    if "error" in theirs:
        return [f"lavaan failed: {theirs['error']}"]
    found = list(differences(dict(ours), theirs))
    return found and [*found[:4], *theirs["warnings"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--family", choices=FAMILIES, action="append")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for family in args.family or FAMILIES:
        for seed in range(args.first_seed, args.first_seed + CASES[family]):
            paths.append(path := args.folder / f"{family}-{seed}.json")
            if not path.exists():
                case = make_case(family, seed)
                case.frame.write_csv(path.with_suffix(".csv"))
                path.write_text(json.dumps({"model": case.model, "options": case.options}))
    if new := [path for path in paths if not path.with_suffix(".lavaan.json").exists()]:
        subprocess.run([os.environ.get("RSCRIPT", "Rscript"), Path(__file__).with_name("answer.R"), *new], check=True)
    failed = 0
    for path in paths:
        if found := compare(path):
            failed += 1
            print(path.stem, *found, sep="\n    ", flush=True)
    print(f"{len(paths) - failed} agree, {failed} differ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
