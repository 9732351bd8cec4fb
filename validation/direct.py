"""A two-level fit checked from the definitions, with no code of fedsem's or lavaan's.

Each cluster's observed cells are one normal vector, and every derivative is a finite difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from fedsem_estimation.arrays import Floats
from validation.differences import Answer, Disagreement, differ
from validation.trial import Trial

_STEP = 1e-4


def departures(trial: Trial) -> Iterator[Disagreement]:
    """Yield where fedsem's maximum, chi-square and, under MLR, errors and scaling factor are not as defined."""
    ours, fit = trial.ours, trial.ours["fit"]
    model, saturated = _Model(trial, ours["parameters"]), _Model(trial, list(_saturated_rows(ours)))
    yield from differ("defined chisq", fit["chisq"], 2 * (saturated.value - model.value), 1e-4, 0)
    yield from differ("defined distance from the maximum", 0, model.distance, 1e-3, 0)
    if trial.options.get("estimator") != "MLR":
        return
    yield from differ("defined distance from the saturated maximum", 0, saturated.distance, 1e-3, 0)
    errors = np.sqrt((model.bread @ model.meat @ model.bread).diagonal())
    for row, parameter in zip(model.rows, model.parameters, strict=True):
        if parameter >= 0:
            yield from differ(
                f"defined se of {row['lhs']} {row['op']} {row['rhs']}", row["se"], errors[parameter], 0, 1e-3
            )
    if fit["df"]:
        factor = (np.vdot(saturated.bread, saturated.meat) - np.vdot(model.bread, model.meat)) / fit["df"]
        yield from differ("defined scaling factor", fit["chisq_scaling_factor"], float(factor), 0, 1e-3)


def _saturated_rows(ours: Answer) -> Iterator[Answer]:
    between = {name for block in ours["blocks"] if block["level"] == "between" for name in block["observed"]}
    for block in ours["blocks"]:
        names, x, sample = block["observed"], set(block["fixed_x"]), block["sample"]
        common = {"group": block["group"], "level": block["level"], "label": None}
        for name, mean in zip(names, sample["mean"], strict=True):
            is_free = name not in x and (block["level"] == "between" or name not in between)
            yield common | {"lhs": name, "op": "~1", "rhs": "", "est": mean, "free": is_free}
        for (i, one), (j, other) in combinations_with_replacement(enumerate(names), 2):
            value = sample["covariance"][i][j]
            yield common | {"lhs": one, "op": "~~", "rhs": other, "est": value, "free": not {one, other} <= x}


@dataclass(frozen=True)
class _Model:
    trial: Trial
    rows: list[Answer]

    @cached_property
    def parameters(self) -> list[int]:
        """Each row's free parameter, or -1. Rows with one label share theirs."""
        found: dict[object, int] = {}
        keys = (row["label"] or at if row["free"] else None for at, row in enumerate(self.rows))
        return [-1 if key is None else found.setdefault(key, len(found)) for key in keys]

    @cached_property
    def value(self) -> float:
        return float(self._likelihoods(0 * self._steps[:1]).sum())

    @cached_property
    def meat(self) -> Floats:
        return self._scores @ self._scores.T

    @cached_property
    def distance(self) -> float:
        """How far the next step would go, in standard errors."""
        gradient = self._scores.sum(axis=1)
        return float(np.sqrt(gradient @ np.linalg.lstsq(self.meat, gradient)[0]))

    @cached_property
    def bread(self) -> Floats:
        """The inverse of minus the Hessian, from second differences along each sum of two steps."""
        one, other = np.triu_indices(len(self._steps))
        moves, along = self._steps[one] + self._steps[other], np.zeros_like(self._steps)
        ends = self._likelihoods(np.vstack([moves, -moves])).sum(axis=1).reshape(2, -1)
        along[one, other] = along[other, one] = (2 * self.value - ends.sum(axis=0)) / _STEP**2
        own = along.diagonal() / 4
        return np.linalg.inv((along - own - own[:, None]) / 2)

    @cached_property
    def _steps(self) -> Floats:
        return _STEP * np.eye(max(self.parameters) + 1)

    @cached_property
    def _scores(self) -> Floats:
        steps = self._steps / 100  # A first difference bears a shorter step, which tiny variances need.
        return (self._likelihoods(steps) - self._likelihoods(-steps)) / (2 * steps.max())

    def _likelihoods(self, moves: Floats) -> Floats:
        """Return each cluster's log-likelihood, in a row for each move away from the estimates."""
        trial, frame, found = self.trial, self.trial.used, []
        values = np.array([row["est"] for row in self.rows]) + np.pad(moves, ((0, 0), (0, 1)))[:, self.parameters]
        for within, between in zip(trial.ours["blocks"][::2], trial.ours["blocks"][1::2], strict=True):
            group = within["group"]
            is_its = np.array([row["group"] == group for row in self.rows])
            _, first, back = np.unique(values[:, is_its], axis=0, return_index=True, return_inverse=True)
            (own_mean, own), (shared_mean, shared) = (self._moments(each, values[first]) for each in (within, between))
            members = frame if group is None else frame.filter(pl.col(trial.options["group"]) == group)
            for cluster in members.partition_by(trial.options["cluster"]):
                cells = cluster.select(trial.ours["variables"]).to_numpy().astype(float)
                cells[1:, ~np.isin(trial.ours["variables"], within["observed"])] = np.nan
                person, variable = np.isfinite(cells).nonzero()
                pairs = np.s_[:, variable[:, None], variable]
                covariance = shared[pairs] + own[pairs] * (person[:, None] == person)
                found.append(_normal(cells[person, variable] - (own_mean + shared_mean)[:, variable], covariance)[back])
        return np.column_stack(found)

    def _moments(self, block: Answer, values: Floats) -> tuple[Floats, Floats]:
        observed = self.trial.ours["variables"]
        names = [*observed, *block["latent"]]
        paths, residual = np.zeros((2, len(values), len(names), len(names)))
        intercept = np.zeros((len(values), len(names)))
        for row, value in zip(self.rows, values.T, strict=True):
            if (row["group"], row["level"]) != (block["group"], block["level"]):
                continue
            left, right = names.index(row["lhs"]), names.index(row["rhs"] or row["lhs"])
            match row["op"]:
                case "~":
                    paths[:, left, right] = value
                case "=~":
                    paths[:, right, left] = value
                case "~~":
                    residual[:, left, right] = residual[:, right, left] = value
                case "~1":
                    intercept[:, left] = value
        total = np.linalg.inv(np.eye(len(names)) - paths)[:, : len(observed)]
        return (total @ intercept[..., None])[..., 0], total @ residual @ total.mT


def _normal(deviations: Floats, covariance: Floats) -> Floats:
    squares = np.vecdot(deviations, np.linalg.solve(covariance, deviations[..., None])[..., 0])
    return np.asarray(-(deviations.shape[1] * np.log(2 * np.pi) + np.linalg.slogdet(covariance)[1] + squares) / 2)
