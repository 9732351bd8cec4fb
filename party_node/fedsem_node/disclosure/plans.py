"""What a node would keep of an exposure."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedsem_estimation.arrays import Bools
from fedsem_estimation.statistics.patterns import Bits
from fedsem_node.disclosure.screening import Screening
from fedsem_protocol.node.custody import Protection


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    kept: Bools
    observed: Bits | None
    is_rationed: bool

    @property
    def protection(self) -> Protection:
        return Protection(~self.kept, self.observed)

    @cached_property
    def cells(self) -> int:
        return int(self.kept.sum() if self.observed is None else np.bitwise_count(self.observed[self.kept]).sum())

    def screened(self, screening: Screening) -> Screening:
        """Screen what this keeps of the exposure that it was made for."""
        whole, places = screening.exposure, np.flatnonzero(self.kept)
        size = None
        if whole.cluster is not None and whole.cluster_size is not None:
            lost = np.bincount(whole.cluster[~self.kept], minlength=int(whole.cluster.max()) + 1)
            size = (whole.cluster_size - lost[whole.cluster])[places]
        exposure = replace(
            whole,
            rows=whole.rows[places],
            segment=whole.segment[places],
            shared=whole.shared[places],
            groups={name: labels.take(places) for name, labels in whole.groups.items()},
            observed=None if self.observed is None else self.observed[places],
            cluster=None if whole.cluster is None else whole.cluster[places],
            cluster_size=size,
            twice=None if whole.twice is None else whole.twice[places],
        )
        return screening.narrowed(exposure, places, self.is_rationed)
