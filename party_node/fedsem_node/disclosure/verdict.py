"""One screening beside the custodian's decisions: what is still open, and what protecting it would take."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from fedsem_node.disclosure.application import Application
from fedsem_node.disclosure.findings import Finding, listed
from fedsem_node.disclosure.holds import AWAITED, Cost
from fedsem_node.disclosure.merging import loss_when_linked
from fedsem_node.disclosure.protection import CHEAP, Protector, Remedy
from fedsem_node.disclosure.rulings import Checkpoint, Rulings
from fedsem_node.disclosure.screening import Screening
from fedsem_reporting.wording import counted

DRIFT = 0.05
"""Protection may come to cost this much more than the custodian was shown, before they are asked again."""
HOPELESS = Cost("Leaving rows out cannot clear this, so protecting would end the job.", None, False)


class Verdict:
    def __init__(self, screening: Screening, rulings: Rulings, application: Application) -> None:
        self.screening, self._rulings, self._application = screening, rulings, application
        self.findings = screening.findings
        self._remedies: dict[tuple[Finding, ...], Remedy | None] = {}

    def add(self, findings: Iterable[Finding]) -> None:
        """Take in findings that the node could not see alone. No protection clears them."""
        self.findings += findings

    @property
    def pending(self) -> list[Finding]:
        return [each for each in self.findings if not self._rulings.approval(each, self.screening.is_repeat)]

    @property
    def remedy(self) -> Remedy | None:
        return self._remedy(lambda: None)

    @property
    def cost_so_far(self) -> Cost:
        """This starts no search."""
        return self.cost(lambda: None) if tuple(self.pending) in self._remedies else AWAITED

    def cost(self, checkpoint: Checkpoint) -> Cost:
        if (remedy := self._remedy(checkpoint)) is None:
            return HOPELESS
        exposure, sentences = self.screening.exposure, []
        if remedy.cost:
            steps = [f"leave out {remedy.rows_lost:,} of {counted(len(exposure.rows), 'row')}"] * bool(remedy.rows_lost)
            steps += [f"blank {counted(remedy.cells_blanked, 'cell')}"] * bool(remedy.cells_blanked)
            whose = ", at you and your peers together" * bool(exposure.shared.any())
            sentences.append(f"Your node would {listed(steps)}, which loses {remedy.cost:.1%} of the values{whose}.")
        share = remedy.cost
        if remedy.cost and not exposure.is_final:
            sentences.append("That counts your side alone, and the loss may be larger once rows are linked.")
            if (share := max(share, self._loss_when_linked())) > remedy.cost:
                sentences.append(f"If your peers have as many blanks as you, expect about {share:.1%}.")
        if remedy.is_rationed:
            sentences.append("Each model would get only the higher moments that it needs, until a budget is spent.")
            if self.screening.proposals[0].cohort.needs.bootstrap:
                sentences.append("That rules out the bootstrap that the study asks for.")
        sentences.append("This is recommended." if share <= CHEAP else "That is too much to recommend.")
        if not exposure.is_final:
            sentences.append(f"You are asked again if linkage raises your loss above {max(CHEAP, share + DRIFT):.0%}.")
        return Cost(" ".join(sentences), share, share <= CHEAP)

    def _loss_when_linked(self) -> float:
        """Patterns span all the holders' variables, so they are far more than a node can see before linkage."""
        exposure, proposal = self.screening.exposure, self.screening.proposals[0]
        is_own = np.isin(proposal.cohort.needs.variables, exposure.variables)
        if exposure.observed is None or is_own.all() or not is_own.any():
            return 0
        groups = next((labels.codes for labels in exposure.groups.values()), np.zeros(len(exposure.rows), int))
        parts = self._unseen_parts()
        cells = groups.astype(np.int64) * parts + np.arange(len(groups)) % parts
        return loss_when_linked(exposure.observed, is_own, cells, proposal.rules.fewest)

    def _unseen_parts(self) -> int:
        """Patterns are merged apart in each group, and at each of the peers that have the same columns."""
        roster, node = self._application.roster, self._application.node
        own, needs = roster.offers[node].columns, roster.needs
        alike = Counter(roster.offers[peer].columns for peer in roster.person_linkers)
        sites = max((count for columns, count in alike.items() if columns != own), default=1)
        is_grouped_by_peers = needs.group and not self.screening.exposure.groups
        return -(-sites // alike.get(own, 1)) * (max(len(needs.groups or ()), 2) if is_grouped_by_peers else 1)

    def _remedy(self, checkpoint: Checkpoint) -> Remedy | None:
        if (pending := tuple(self.pending)) not in self._remedies:
            self._remedies[pending] = self._search(pending, checkpoint)
        return self._remedies[pending]

    def _search(self, pending: tuple[Finding, ...], checkpoint: Checkpoint) -> Remedy | None:
        own = self.screening.findings
        if not pending or any(each not in own for each in pending):
            return None
        approved = [each for each in own if each not in pending]
        protector = Protector(self.screening, lambda each: any(seen.covers(each) for seen in approved), checkpoint)
        remedy = protector.remedy()
        return None if remedy and remedy.cost == 1 and len(self._application.job.members) == 1 else remedy
