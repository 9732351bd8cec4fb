"""What a custodian can see and do about requests, studies and people. Nothing here prints."""

from collections.abc import Sequence
from types import TracebackType
from typing import Self

from fedsem_base.errors import ConfigError
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_node.disclosure import Answer, Hold, Policy, StudyRecord
from fedsem_node.home import NodeHome
from fedsem_node.setup import membership

_PATIENCE_SECONDS = 5


class Desk:
    """Each action is written to the node's log. The node may be running or not."""

    def __init__(self, home: NodeHome) -> None:
        home.require()
        self._home, self._policy = home, Policy(home.ledger)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._policy.close()

    def waiting(self) -> list[Hold]:
        return self._policy.waiting()

    def show_waiting(self) -> list[Hold]:
        """Give the holds for the custodian to read. This waits a little for a cost that is being worked out."""
        return self._policy.show_waiting(_PATIENCE_SECONDS if self._home.is_running() else 0)

    def standing(self) -> list[Hold]:
        return self._policy.standing()

    def decide(self, answers: Sequence[tuple[int, Answer]], *, for_good: bool = False, note: str = "") -> list[Hold]:
        return [self._logged(hold) for hold in self._policy.decide_all(answers, for_good=for_good, note=note)]

    def revoke(self, hold: int) -> Hold:
        return self._logged(self._policy.revoke(hold))

    def studies(self, *, with_ended: bool = False) -> list[StudyRecord]:
        return [study for study in self._policy.studies() if with_ended or study.state != "ended"]

    def end_study(self, study: str) -> None:
        self._policy.end_study(study)
        membership.record(self._home, "study-ended", {}, study)

    def erase_absent(self, dataset: str) -> int:
        """Erase from the ledger whoever is no longer in the dataset's source, and count them."""
        from fedsem_node.service.dataset_cache import DatasetCache  # only this needs the libraries that read files

        cache = DatasetCache(self._home)
        if (offered := cache.current()[0].datasets.get(dataset)) is None:
            raise ConfigError("unknown-dataset", f"{self._home.config} has no dataset {dataset}.")
        count = self._policy.erase_absent(dataset, cache.holding(dataset).provide(offered, DataNeeds(())))
        membership.record(self._home, "erased", {"dataset": dataset})
        return count

    def _logged(self, hold: Hold) -> Hold:
        detail = {"hold": hold.id, "for_good": hold.for_good}
        membership.record(self._home, hold.state, detail, hold.request.job, hold.request.researcher)
        return hold
