"""Requests and studies as lines of text for a custodian."""

from collections.abc import Iterator

from fedsem_node.disclosure import Hold, StudyRecord

EXPRESSION_WARNING = "No rule can make every expression safe. Agree only if you understand what these are for."
ASKED_AGAIN = (
    "You have answered this in hold {hold}, and whatever you protected stays so. Linkage or the peers' answers have "
    "shown more since."
)
STUDY_ENDED = "Study {study} has ended. The coordinator deletes its release when your running node tells it so."


def describe_hold(hold: Hold) -> Iterator[str]:
    request, study = hold.request, hold.request.study
    state = f"expires {hold.expires:%Y-%m-%d %H:%M} UTC" if hold.state == "waiting" else f"{hold.state} for good"
    yield f"Hold {hold.id}: {f'study {study.id}' if study else f'job {request.job}'}, {state}"
    if study:
        yield from quoted("Title", study.title)
        yield from quoted("Purpose", study.purpose or "(none given)")
        yield f"  Researchers: {', '.join(study.researchers)}, who may fit any model until {study.ends}"
    else:
        yield f"  Researcher: {request.researcher}"
    yield f"  Dataset: {request.dataset}, in {request.mode} mode"
    yield f"  Your variables: {', '.join(request.variables)}"
    yield from (f"  With: {peer} ({fingerprint})" for peer, fingerprint in request.peers.items())
    yield from quoted("Only the rows where", request.where)
    yield from quoted("Definitions", "\n".join(f"{name} = {text}" for name, text in request.definitions))
    if request.where or request.definitions:
        yield f"  {EXPRESSION_WARNING}"
    yield from quoted("Model", request.model)
    yield "  What would leave:"
    yield from (f"    - {point}" for point in request.leaving.splitlines())
    if request.follows:
        yield f"  {ASKED_AGAIN.format(hold=request.follows)}"
    yield from (f"  Rule {finding.rule}: {finding.detail}" for finding in request.findings)
    if request.protection:
        yield f"  If you protect: {request.protection.detail}"
    else:
        yield f"  The rules find nothing {'else ' * bool(request.findings)}in your data."


def describe_study(study: StudyRecord) -> Iterator[str]:
    terms = study.terms
    yield f"Study {terms.id}: {study.state}, on {study.dataset}, until {terms.ends}"
    yield from quoted("Title", terms.title)
    yield from quoted("Purpose", terms.purpose)
    yield f"  Researchers: {', '.join(terms.researchers)}"
    for fit in study.fits:
        yield from quoted(f"Job {fit.job} by {fit.researcher}, {fit.submitted[:16].replace('T', ' ')} UTC", fit.model)
    if not study.fits:
        yield "  No model has been fitted."


def quoted(heading: str, text: str) -> Iterator[str]:
    """The bar keeps a researcher's text from passing for the node's own."""
    if text.strip():
        yield f"  {heading}:"
        yield from (f"    | {line}" for line in text.strip().splitlines())
