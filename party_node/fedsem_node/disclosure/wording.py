"""What a job would release, and what protecting it would cost, in words for a custodian."""

from collections.abc import Iterator

from fedsem_estimation.limits import MAX_BOOTSTRAP
from fedsem_node.disclosure.findings import listed, people
from fedsem_protocol.node.custody import Exposure
from fedsem_protocol.wire.job import Job
from fedsem_protocol.wire.roster import Roster
from fedsem_reporting.wording import counted, printable

_LINKING: dict[str | None, str] = {
    "direct": "Linking is direct, so your rows stay hidden even if the coordinator's operator also runs a peer.",
    "assisted": "Linking is assisted, so the coordinator's operator and a peer could open your rows together.",
}


def leaving(job: Job, node: str, exposure: Exposure | None) -> str:
    if exposure is not None and exposure.is_final and not len(exposure.rows):
        return "Only the number of your rows, since none of them can be used."
    roster = Roster(job.needs, job.members)
    points = [*_statistics(job, roster, node, exposure), *_receivers(job, roster, node, exposure)]
    return "\n".join(map(printable, points))


def _statistics(job: Job, roster: Roster, node: str, exposure: Exposure | None) -> Iterator[str]:
    needs, variables = job.needs, roster.variables(node)
    sums = f"Counts, sums and sums of products of {listed(variables)}" if variables else "Counts"
    if exposure is None:
        yield f"{sums}. Your data has a fault that will end the job: see `fedsem node check`."
    else:
        unit = "cluster" if roster.offers[node].per_cluster else "row"
        yield f"{sums}, over {'' if exposure.is_final else 'at most '}{people(len(exposure.rows), unit)}."
    if needs.groupings:
        yield f"They are given for each value of {listed(needs.groupings)}, with those values and their counts."
    for levels in dict.fromkeys(needs.levels[name] for name in variables if name in needs.levels):
        names = [name for name in variables if needs.levels.get(name) == levels]
        yield f"People are counted at each of the values {listed([repr(each) for each in levels])} of {listed(names)}."
    if needs.missing == "fiml":
        yield "The sums are given for each pattern of missing cells."
    if needs.two_level:
        yield f"The same goes for the means of each {needs.cluster}, added up over clusters of equal size."
    if needs.has_subclusters:
        yield "The coordinator learns how many people of each cluster, unnamed, have each pattern."
    if needs.weights:
        elsewhere = ", which a peer holds and judges" * (roster.weigher((node,)) is None)
        yield f"The sums are weighted by {needs.weights}{elsewhere}. Each variable's own totals are unweighted too."
    if needs.bootstrap:
        draws = f"up to {MAX_BOOTSTRAP:,}" if job.study else f"{needs.bootstrap.draws:,}"
        yield f"For a bootstrap, they are given again for {draws} resamples, which the coordinator cannot know."
    if ordinal := [name for name in variables if name in needs.ordered]:
        yield f"As they are ordinal, people are counted at each value of {listed(ordinal)}, and at each pair of values."
    if needs.ordered:
        yield f"Each group adds at most {counted(needs.higher_moments, 'sum')} of functions of up to four values."
    elif needs.higher_moments:
        yield f"Each group adds at most {counted(needs.higher_moments, 'sum')} of products of three or four values."
    if needs.ordered and job.study:
        yield "A model with other covariates asks for further such sums, which count against the same limit."
    if job.study:
        yield "The coordinator stores these sums until the study ends, and any number of models may be fitted to them."


def _receivers(job: Job, roster: Roster, node: str, exposure: Exposure | None) -> Iterator[str]:
    needs = job.needs
    if node in roster.all_linkers:
        peers = listed([peer for peer in roster.all_linkers if peer != node])
        learned = ["which people you share"]
        learned += ["which cells they lack" if needs.missing == "fiml" else "which of them are complete here"]
        learned += ["where a definition has no value"] if needs.preparation.definitions else []
        learned += ["which pass the filter"] if needs.preparation.where else []
        learned += [f"their {name}" for name in needs.label_columns if roster.label_holders((node,), name)]
        yield f"Your rows are linked with those of {peers}, who learn {listed(learned)}."
        yield _LINKING[roster.linking]
        yield "For shared people, products with the peers' variables are included."
        yield (
            "If a peer's column equals one of yours in all but a few rows, the sums show those people's values. "
            "No node can see that, so check that no variable is held twice under different names."
        )
        if exposure is not None and not exposure.is_final:
            yield "The rules have seen only your side so far, and will ask once more if linkage shows anything new."
    if len(job.members) == 1:
        yield "No other node takes part, so the researcher and the coordinator learn your own sums."
    elif job.mode == "trusted":
        yield "In trusted mode the coordinator may see your own sums, before they are added to the peers'."
    else:
        yield "The coordinator sees your sums added to the peers'. A sum that no peer adds to is seen as it is."
