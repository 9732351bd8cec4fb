"""Compare fedsem with lavaan on seeded random models: python -m validation.against_lavaan FOLDER.

The folder keeps lavaan's answers, so a second run is quick. RSCRIPT names the Rscript to use.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

from validation.cases import FAMILIES, make_case
from validation.differences import differences, has_warned, is_no_lower, is_same_fit, shortfall
from validation.direct import departures
from validation.faults import ALTERING, RESTATING, Avoidance, with_x_stated
from validation.trial import Trial, ask_lavaan

CASES = {
    "complete": 300,
    "incomplete": 60,
    "two-level": 40,
    "awkward": 100,
    "thin-two-level": 20,
    "designed": 126,
    "small-designed": 126,
    "ordinal": 150,
    "least-squares": 16,
    "weighted": 40,
    "further-two-level": 42,
}
AGREE, EXPLAINED, NEITHER, DIFFER = "agree", "shown to be lavaan's", "neither fits", "differ"
ONLY_OURS = "only fedsem converges"
UNSETTLED = DIFFER, ONLY_OURS


def avoiding_faults(trial: Trial) -> tuple[Trial, list[Avoidance]]:
    """Where the answers differ, change the case to avoid the faults of lavaan that it meets, and list those."""
    original, faults = trial, list[Avoidance]()
    if not trial.ours.get("converged") or _agrees(trial):
        return trial, []
    for avoid in RESTATING + ALTERING:
        changed = avoid(trial, original.theirs)
        if changed and changed.ours.get("converged") and (avoid in ALTERING or is_same_fit(trial.ours, changed.ours)):
            trial, faults = changed, [*faults, avoid]
    return trial, faults


def judge(trial: Trial) -> tuple[str, list[object]]:
    """The verdict, and whatever it leaves unexplained."""
    ours, theirs = trial.ours, trial.theirs
    is_singular = has_warned(theirs, "(vcov) does not appear", "could not be inverted")
    if "error" in ours:
        if ours["code"] == "not-identified" and is_singular:
            return "not identified, and lavaan's information is singular", []
        return (NEITHER, []) if "error" in theirs else (DIFFER, [f"refused: {ours['error']}"])
    if not ours["converged"]:
        return (NEITHER, []) if "error" in theirs or is_singular else (DIFFER, ["did not converge"])
    if "error" in theirs:
        if _agrees(_from_our_estimates(trial)):
            return "lavaan does not converge, and agrees when started at fedsem's estimates", []
        return ONLY_OURS, []
    if not (found := list(differences(ours, theirs))):
        return AGREE, []
    is_fiml = ours["options"]["missing"] == "fiml"
    if is_fiml and all(each.name.endswith("_robust") for each in found) and _agrees_with_x_stated(trial):
        return "lavaan's robust RMSEA under FIML agrees once the covariances of random x are written out", []
    if kind := shortfall(ours, theirs):
        return kind, []
    if is_no_lower(ours, theirs) and _agrees(_from_our_estimates(trial)):
        return "lavaan stops below the maximum, and agrees when started there", []
    return DIFFER, [f"{len(found)} differences", *found[:2], *found[2:][-3:]]


def _agrees_with_x_stated(trial: Trial) -> bool:
    """That is the same model with another baseline, so of the original's indices only the RMSEA can be compared."""
    ours, again = trial.ours, with_x_stated(trial)
    return _agrees(again) and not any(each.name.startswith("rmsea") for each in differences(ours, again.theirs))


def _agrees(trial: Trial) -> bool:
    ours, theirs = trial.ours, trial.theirs
    return "error" not in theirs and (not any(differences(ours, theirs)) or shortfall(ours, theirs) is not None)


def _from_our_estimates(trial: Trial) -> Trial:
    """They are rounded, so that lavaan's answer is found again after a change in their last digits."""
    names, rows = ("lhs", "op", "rhs", "group", "level"), trial.ours["parameters"]
    start = [{name: row[name] for name in names} | {"est": float(f"{row['est'] or 0:.9g}")} for row in rows]
    return trial.with_arguments(start=start)


def compare(folder: Path, family: str, seeds: range) -> Counter[str]:
    """Print the family's tally, with whatever is not explained. Return the counts of its verdicts."""
    trials = [Trial(folder, case.model, case.options, case.frame) for case in (make_case(family, n) for n in seeds)]
    ask_lavaan(trials)
    changed, verdicts, reasons = [avoiding_faults(trial) for trial in trials], Counter[str](), Counter[str]()
    ask_lavaan(trial for trial, _ in changed)
    for seed, original, (trial, avoided) in zip(seeds, trials, changed, strict=True):
        (verdict, unexplained), faults = judge(trial), [f"lavaan {each.__doc__}" for each in avoided]
        if avoided and original.ours["blocks"][0]["level"] and (found := list(departures(original))):
            verdict, unexplained = DIFFER, [*unexplained, *found]
        if verdict in UNSETTLED:
            print(f"{family} {seed}: {verdict}", *faults, *unexplained, *trial.theirs["warnings"], sep="\n    ")
        else:
            reasons.update({*faults, verdict} - {AGREE, NEITHER})
            verdict = AGREE if verdict == AGREE and not faults else NEITHER if verdict == NEITHER else EXPLAINED
        verdicts[verdict] += 1
    lines = (f"{count} {reason}" for reason, count in reasons.most_common())
    print(f"{family}: {_tally(verdicts)}", *lines, sep="\n    ", flush=True)
    return verdicts


def _tally(verdicts: Counter[str]) -> str:
    return ", ".join(f"{verdicts[name]} {name}" for name in dict.fromkeys([AGREE, EXPLAINED, *verdicts, DIFFER]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--family", choices=FAMILIES, action="append")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="cases in each family")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    verdicts = Counter[str]()
    for family in args.family or FAMILIES:
        first = args.first_seed
        verdicts += compare(args.folder, family, range(first, first + (args.count or CASES[family])))
    print(f"{verdicts.total()} models: {_tally(verdicts)}")
    return bool(verdicts[DIFFER])


if __name__ == "__main__":
    sys.exit(main())
