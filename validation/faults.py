"""Known faults of lavaan 0.7.2. Each function recognizes a case that meets one, and changes the case to avoid it.

A difference is explained only if the two programs agree in everything on the changed case.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl

from validation.differences import Answer, Disagreement, differences, has_warned, is_same_given_x
from validation.trial import Trial

Avoidance = Callable[[Trial, Answer], Trial | None]
"""This takes the case as it has been changed so far, and lavaan's answer to the original."""


def improper_estimates(trial: Trial, theirs: Answer) -> Trial | None:
    """alters improper estimates before it computes modification indices"""
    is_met = theirs.get("modification_indices") and has_warned(theirs, "starting values imply")
    return trial.with_arguments(**{"check.start": False}) if is_met else None


def robust_in_groups(trial: Trial, theirs: Answer) -> Trial | None:
    """adds up groups' scaling factors for a robust CFI, and agrees once they are averaged"""
    is_met = any(each.ours is not None for each in _robust_in_groups(trial, theirs))
    return trial.with_arguments(robust="averaged") if is_met else None


def robust_with_equal_thresholds(trial: Trial, theirs: Answer) -> Trial | None:
    """scales its robust indices wrongly under equal thresholds, and agrees in all else"""
    is_met = any(each.ours is None for each in _robust_in_groups(trial, theirs))
    return trial.with_arguments(robust="dropped") if is_met else None


def ordinal_mediator(trial: Trial, theirs: Answer) -> Trial | None:
    """mistreats an ordinal predictor under delta, and agrees under theta"""
    predictors = {row["rhs"] for row in trial.ours["parameters"] if row["op"] == "~"}
    is_met = trial.options.get("parameterization") == "delta" and predictors.intersection(trial.options["ordered"])
    return trial.with_options(parameterization="theta") if is_met else None


def failed_probit(trial: Trial, theirs: Answer) -> Trial | None:
    """ends a probit regression with its thresholds out of order, and agrees once all scales are reversed"""
    is_met = "error" in theirs and has_warned(theirs, "trouble constructing W")
    return replace(trial, frame=trial.frame.with_columns(-pl.col(trial.ours["variables"]))) if is_met else None


def weighted_empty_rows(trial: Trial, theirs: Answer) -> Trial | None:
    """mishandles the weights of empty rows in groups, and agrees without those rows"""
    is_met = "error" in theirs and trial.options.get("sampling_weights") and has_warned(theirs, "cases are empty")
    return replace(trial, frame=trial.used) if is_met else None


def predicted_x(trial: Trial, theirs: Answer) -> Trial | None:
    """fixes a level-2 x's intercept at its mean though level 1 predicts it, and agrees once its variance is stated"""
    if not has_warned(theirs, "exogenous at one level"):
        return None
    free = [row for row in trial.ours["parameters"] if row["free"] and row["level"] == "between" and row["op"] == "~~"]
    had_fixed = {
        row["lhs"]
        for row in theirs.get("parameters", ())
        if row["level"] == "between" and not row["se"] and row["op"] == "~~"
    }
    stated = sorted({f"{row['lhs']} ~~ {row['rhs']}" for row in free if row["lhs"] in had_fixed})
    return replace(trial, model=trial.model.replace("level: 2", "\n".join(["level: 2", *stated]))) if stated else None


def uncentred_within(trial: Trial, theirs: Answer) -> Trial | None:
    """has two-level MLR errors that depend on a level-1 predictor's origin, and agrees once that is centred"""
    if not _is_two_level_mlr(trial):
        return None
    within, between = (block["observed"] for block in trial.ours["blocks"][:2])
    alone = pl.col(name for name in within if name not in between)
    frame = trial.used.with_columns(alone - alone.mean().over(trial.options.get("group", pl.lit(0))))
    return replace(trial, frame=frame) if set(within) - set(between) else None


def order_of_variables(trial: Trial, theirs: Answer) -> Trial | None:
    """has two-level FIML scores that depend on the order of the variables, and agrees in the data's order"""
    found = differences(trial.ours, theirs) if _is_two_level_mlr(trial) and "error" not in theirs else ()
    is_met = any(each.name.endswith(" se") and each.theirs > 5 * (each.ours or np.inf) for each in found)
    return trial.with_arguments(**{"ov.order": "data"}) if is_met else None


def x_at_both_levels(trial: Trial, theirs: Answer) -> Trial | None:
    """mishandles a fixed x that is at both levels, and agrees once that is random"""
    levels = [block for block in trial.ours["blocks"][:2] if block["level"]]
    fixed = [[x for x in block["fixed_x"] if all(x in each["observed"] for each in levels)] for block in levels]
    if not (any(fixed) and has_warned(theirs, "using EM;", "exogenous at one level", "(vcov) does not appear")):
        return None
    if not uncentred_within(trial, theirs):
        return trial.with_options(fixed_x=False)
    model = trial.model  # An x at level 1 alone stays fixed, since lavaan's score of its mean is wrong too.
    for level, names in enumerate(fixed, 1):
        model = model.replace(f"level: {level}", "\n".join([f"level: {level}", *(f"{x} ~~ {x}" for x in names)]))
    return uncentred_within(replace(trial, model=model), theirs)


def unequal_cluster_sizes(trial: Trial, theirs: Answer) -> Trial | None:
    """weights groups' two-level scores by rows and not clusters, and agrees once both are equal in number"""
    if not (_is_two_level_mlr(trial) and (group := trial.options.get("group"))):
        return None
    cluster, frame = pl.col(trial.options["cluster"]), trial.used
    fewest = frame.group_by(group).agg(cluster.n_unique()).drop(group).min().item()
    frame = frame.filter(cluster.rank("dense").over(group) <= fewest)
    fewest = frame.group_by(group).len()["len"].min()
    frame = frame.sort(pl.int_range(pl.len()).over(cluster), maintain_order=True)  # Each cluster keeps its first rows.
    changed = replace(trial, frame=frame.filter(pl.int_range(pl.len()).over(group) < fewest))
    return uncentred_within(changed, theirs) or changed


def weighted_fixed_x(trial: Trial, theirs: Answer) -> Trial | None:
    """ends in an error with weights, FIML and fixed x, and agrees once the moments of the x are written out"""
    if not (trial.options.get("sampling_weights") and theirs.get("error") == "incorrect number of dimensions"):
        return None
    changed = replace(with_x_stated(trial), frame=trial.used).with_options(fixed_x=False)
    return changed if is_same_given_x(trial.ours, changed.ours) else None


def monotone_table(trial: Trial, theirs: Answer) -> Trial | None:
    """stops short of a correlation's maximum at 1, and agrees once swapped answers fill the empty cells"""
    is_filled = any(warning["code"] == "empty-cells" for warning in trial.ours["warnings"])
    if not (is_filled and trial.with_arguments(boundary=True).theirs.get("stops_short")):
        return None
    columns = {name: trial.frame[name].to_numpy().copy() for name in trial.options["ordered"]}
    for rows in _groups(trial):
        for one, other in combinations(columns.values(), 2):
            first, second = (each[rows, None] - each[rows] for each in (one, other))
            if not (first * second < 0).any():
                pair = rows[[*np.divmod(np.where(first * second > 0, abs(first + second), np.inf).argmin(), len(rows))]]
                other[pair] = other[pair[::-1]]
    return replace(trial, frame=trial.frame.with_columns(**columns).fill_nan(None))


RESTATING: list[Avoidance] = [
    improper_estimates,
    robust_in_groups,
    robust_with_equal_thresholds,
    ordinal_mediator,
    failed_probit,
    weighted_empty_rows,
    predicted_x,
    uncentred_within,
    order_of_variables,
]
"""These state the same problem in another way, so fedsem's fit must not change."""
ALTERING: list[Avoidance] = [
    x_at_both_levels,
    unequal_cluster_sizes,
    weighted_fixed_x,
    monotone_table,
]
"""These change the problem, so agreement afterwards says little about the original case."""


def with_x_stated(trial: Trial) -> Trial:
    """Write out the moments of a single-level model's x, and keep `group_equal` from tying them."""
    ours, rows = trial.ours, trial.ours["parameters"]
    x = {row["rhs"] for row in rows if row["op"] == "~"} & set(ours["variables"])
    x -= {row["lhs" if row["op"] == "~" else "rhs"] for row in rows if row["op"] in ("~", "=~")}
    pairs = {f"{row['lhs']} ~~ {row['rhs']}" for row in rows if row["op"] == "~~" and {row["lhs"], row["rhs"]} <= x}
    means = [f"{name} ~ 1" for name in ours["blocks"][0]["fixed_x"]]
    stated = replace(trial, model="\n".join([trial.model, *sorted(pairs), *means]))
    partial = [*trial.options.get("group_partial", ()), *sorted(pairs), *(f"{name} ~ 1" for name in sorted(x))]
    return stated.with_options(group_partial=partial) if "group_equal" in trial.options else stated


def _robust_in_groups(trial: Trial, theirs: Answer) -> list[Disagreement]:
    is_ordinal = trial.options.get("ordered") and trial.options.get("group") and "error" not in theirs
    return [each for each in differences(trial.ours, theirs) if each.name.endswith("_robust")] if is_ordinal else []


def _is_two_level_mlr(trial: Trial) -> bool:
    return bool(trial.ours["blocks"][0]["level"]) and trial.options.get("estimator") == "MLR"


def _groups(trial: Trial) -> Iterator[np.ndarray]:
    labels = trial.frame[group].to_numpy() if (group := trial.options.get("group")) else np.zeros(len(trial.frame))
    return (np.flatnonzero(labels == label) for label in np.unique(labels))
