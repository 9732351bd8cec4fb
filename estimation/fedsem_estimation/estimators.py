"""The estimators. The options accept exactly these, and other code reads their fields, never their names."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from fedsem_estimation.result import Information, ScaledTest, StandardErrors

Discrepancy = Enum("Discrepancy", ["ML", "GLS", "WLS", "DWLS", "ULS"])
Feature = Literal["fiml", "clusters", "two-level", "ordered"]
ORDINAL_ESTIMATOR = "WLSMV"


@dataclass(frozen=True)
class Estimator:
    """`ESTIMATORS` holds each one's defaults, which `Options.resolve_estimator` adapts to an analysis."""

    discrepancy: Discrepancy
    wording: str
    standard_errors: StandardErrors = "standard"
    scaled_test: ScaledTest | None = None
    information: Information = "expected"
    allows: tuple[Feature, ...] = ()
    weights_by_fourth_moments: bool = False
    """This is also set where only the errors and the test need the covariance of all the statistics."""
    is_fiml: bool = False

    @property
    def is_likelihood(self) -> bool:
        return self.discrepancy is Discrepancy.ML

    @property
    def is_diagonal(self) -> bool:
        return self.discrepancy in (Discrepancy.DWLS, Discrepancy.ULS)

    @property
    def assumes_normal(self) -> bool:
        """Then the statistics' covariance is that of normal data, and the test is Browne's."""
        return self.standard_errors == "normal-theory"


def _diagonal(discrepancy: Discrepancy, scaled_test: ScaledTest | None = None) -> Estimator:
    wording = f"{'unweighted' if discrepancy is Discrepancy.ULS else 'diagonally weighted'} least squares"
    return Estimator(discrepancy, wording, "robust", scaled_test, allows=("ordered",), weights_by_fourth_moments=True)


_ML = Discrepancy.ML, "maximum likelihood"
ESTIMATORS = {
    "ML": Estimator(*_ML, allows=("fiml", "clusters", "two-level")),
    "GLS": Estimator(Discrepancy.GLS, "generalized least squares"),
    "WLS": Estimator(Discrepancy.WLS, "weighted least squares", allows=("ordered",), weights_by_fourth_moments=True),
    "MLM": Estimator(*_ML, "robust", "satorra-bentler"),
    "MLR": Estimator(*_ML, "sandwich", "yuan-bentler", "observed", allows=("fiml", "clusters", "two-level")),
    "WLSMV": _diagonal(Discrepancy.DWLS, "scaled-shifted"),
    "WLSM": _diagonal(Discrepancy.DWLS, "satorra-bentler"),
    "DWLS": _diagonal(Discrepancy.DWLS),
    "ULSMV": _diagonal(Discrepancy.ULS, "scaled-shifted"),
    "ULSM": _diagonal(Discrepancy.ULS, "satorra-bentler"),
    "ULS": _diagonal(Discrepancy.ULS),
}
