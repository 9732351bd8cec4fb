"""A few numbers about matrices of score products, where the rules keep the matrices themselves back."""

import numpy as np

from fedsem_estimation.arrays import Floats
from fedsem_estimation.statistics.cluster_queries import ClusterScores
from fedsem_estimation.statistics.higher_moments import ScoreProducts
from fedsem_estimation.statistics.higher_query import FeatureQuery
from fedsem_estimation.statistics.ordinal.pair_queries import StageScores
from fedsem_estimation.statistics.weighted_queries import Weighted

Summarized = ScoreProducts | ClusterScores | StageScores | Weighted


class Summaries(FeatureQuery, frozen=True, kw_only=True, tag="Summaries"):
    """With T the block-diagonal matrix of the parts' products, the sums are each cᵀTc, tr(FT) and tr(WTWT)."""

    parts: tuple[Summarized, ...]
    combinations: Floats
    """Each column is a c."""
    traced: tuple[Floats, ...]
    """For each part, a stack of its blocks of the matrices F."""
    squared: Floats
    """A stack of the symmetric matrices W."""

    @property
    def width(self) -> int:
        return int(self.combinations.shape[1]) + len(self.traced[0]) + len(self.squared)

    @property
    def shape(self) -> tuple[int, int]:
        return self.width, 0

    @property
    def places(self) -> list[slice]:
        """Say where each part is in T."""
        ends = np.cumsum([0, *(part.width for part in self.parts)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @property
    def numbers_by_part(self) -> list[int]:
        """A combination that leaves a part out tells nothing about it."""
        return [self.width - int((~self.combinations[place].any(axis=0)).sum()) for place in self.places]

    def given(self, products: list[Floats]) -> Floats:
        """Work out the sums from each part's products."""
        c, blocks = self.combinations, list(zip(products, self.places, self.traced, strict=True))
        variances = sum((c[place] * (matrix @ c[place])).sum(axis=0) for matrix, place, _ in blocks)
        traces = sum(np.tensordot(stack, matrix) for matrix, _, stack in blocks)
        moved = np.concatenate([matrix @ self.squared[:, place] for matrix, place, _ in blocks], axis=1)
        return np.hstack([variances, traces, (moved * moved.mT).sum(axis=(1, 2))])
