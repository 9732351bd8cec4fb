"""The codes with which a node may end a job, and what the researcher is told of each."""

from fedsem_base.errors import DataError, FederationError, FedsemError, RefusedError, UnsupportedError

ASK_CUSTODIAN = "Ask its custodian to run `fedsem node check`."

REFUSALS: dict[str, tuple[type[FedsemError], str]] = {
    "unknown-dataset": (DataError, "{node} does not offer that dataset to you. See the catalog."),
    "researcher-not-allowed": (RefusedError, "The custodian of {node} has not allowed you to use its dataset."),
    "unpinned-peer": (RefusedError, "The custodian of {node} has not pinned the present key of {subject}."),
    "daily-limit": (RefusedError, "{node} has reached its limit of jobs for a day. Try later, or ask its custodian."),
    "round-limit": (
        RefusedError,
        "The fit needs more rounds than {node} allows one job. Simplify the model, or ask its custodian.",
    ),
    "no-consent-trusted": (RefusedError, "The custodian of {node} does not allow trusted mode. Use ring mode."),
    "no-consent-linking": (RefusedError, "The custodian of {node} does not allow its rows to be linked."),
    "no-consent-assisted": (RefusedError, "The custodian of {node} does not allow assisted linking. Submit again."),
    "direct-unavailable": (
        UnsupportedError,
        "{node} cannot link directly, since it lacks the package seal-python, which not every system and Python has. "
        "Ask its custodian to run `fedsem node check`, or ask every linked node's for the consent `assisted`.",
    ),
    "no-consent-missingness": (
        RefusedError,
        "FIML on linked rows tells peers which cells are missing, which the custodian of {node} does not allow. "
        "Use listwise deletion.",
    ),
    "not-shareable": (
        RefusedError,
        "{node} holds {subject} for rows that it shares with a node that lacks it. "
        "Its custodian must mark it shareable.",
    ),
    "rejected": (RefusedError, "The custodian of {node} rejected the job."),
    "unknown-study": (RefusedError, "{node} has no record of this study. Open it again."),
    "study-ended": (RefusedError, "The study has ended at {node}. Open a new one."),
    "study-outdated": (
        DataError,
        "Some of the study's rows at {node} have changed or gone, so it releases nothing more for it. "
        "The study needs refreshing: open a new one.",
    ),
    "outside-study": (RefusedError, "{node} finds this fit outside the study that its custodian agreed to."),
    "budget-spent": (
        RefusedError,
        "This model needs more higher moments than the rules at {node} leave the study. Fit it with estimator ML, "
        "with fewer items or groups, or without vcov; or ask for a new study that is approved as it is.",
    ),
    "bootstrap-withheld": (
        RefusedError,
        "The custodian of {node} protected the higher moments, all of which a bootstrap needs. Fit without it, and set "
        "monte_carlo for intervals; or ask for a new study that is approved as it is.",
    ),
    "draws-spent": (
        RefusedError,
        "The study has had as many bootstrap draws as {node} allows. Use a seed that it has had before, with no more "
        "draws than then, or set monte_carlo instead.",
    ),
    "protection-failed": (
        RefusedError,
        "{node} and its peers could not leave out enough to clear their findings. Ask its custodian what the rules "
        "found: fewer variables or groups, or listwise deletion, may avoid it.",
    ),
    "catalog-changed": (
        FederationError,
        "{node} no longer offers what the catalog showed. See it again, and submit a new job or study.",
    ),
    "hold-expired": (RefusedError, "The custodian of {node} did not decide in time. Ask them, then submit again."),
    "duplicate-keys": (DataError, f"The key column at {{node}} has duplicate keys. {ASK_CUSTODIAN}"),
    "blank-keys": (DataError, f"The key column at {{node}} has blank keys. {ASK_CUSTODIAN}"),
    "bad-column": (
        DataError,
        f"{{subject}} at {{node}} has a cell that does not fit its type, levels or range, or an undeclared missing "
        f"code. {ASK_CUSTODIAN}",
    ),
    "not-numeric": (
        DataError,
        "{subject} at {node} is text or a key, so it can be a group or cluster but not a model's variable. "
        """To use it as a predictor, define its dummies, as with define={{"north": "region == 'north'"}}.""",
    ),
    "not-a-category": (
        DataError,
        "{node} does not offer {subject} as a group or cluster. Its custodian must declare it a category.",
    ),
    "unreadable-data": (DataError, f"{{node}} cannot read its data. {ASK_CUSTODIAN}"),
    "repeated-records": (
        DataError,
        "{node} has a REDCap export with several rows for a record, which would count as several people. "
        "Choose rows with `where` on redcap_event_name or redcap_repeat_instance, or ask its custodian to.",
    ),
    "node-behind": (
        RefusedError,
        "{node} has lost track of some of what it released, so it releases nothing for now. "
        "Ask its custodian to run `fedsem node recover`.",
    ),
    "misconfigured": (FederationError, f"The configuration of {{node}} has a mistake. {ASK_CUSTODIAN}"),
    "out-of-range": (DataError, "Values at {node} are too large or too small to be summed exactly. Rescale {subject}."),
    "bad-weight": (
        DataError,
        "The weight {subject} is negative or missing in a row that {node} would use. Ask its custodian to correct it, "
        "or leave such rows out with where='{subject} >= 0'.",
    ),
    "too-many-groups": (DataError, "{subject} has too many different values at {node} to be a grouping column."),
    "varies-within-cluster": (
        DataError,
        "{subject} is only in level 2, but varies within a cluster at {node}. "
        "Add it to level 1, or use its cluster mean.",
    ),
    "cluster-in-two-groups": (
        DataError,
        "A cluster at {node} has people with different values of {subject}. In a study, or with a dataset of "
        "clusters, each cluster must lie in one group. Use {subject} as a predictor, or cluster by another column.",
    ),
    "labels-disagree": (
        DataError,
        "{node} and a linked node give one person different values of {subject}, or one leaves it blank. "
        "Their custodians must reconcile them.",
    ),
    "rows-disagree": (FederationError, "{node} and {subject} were not given the same linked rows."),
    "extreme-trial-point": (FederationError, "{node} refused a trial point too extreme to answer precisely."),
    "round-too-large": (UnsupportedError, "One round asks too much of {node}. Fit fewer groups or models at once."),
    "undeclared-query": (UnsupportedError, "{node} was asked for more than the job declared."),
    "bad-signature": (FederationError, "{node} received a message that does not match its sender's key."),
    "replay": (FederationError, "{node} received a second, different message under a number already used."),
    "protocol-violation": (FederationError, "{node} received a message that is malformed or out of turn."),
    "node-error": (FederationError, "{node} failed. Its custodian can see why with `fedsem node log`."),
}


def explain(node: str, code: str, subject: str, note: str = "") -> FedsemError:
    code = code if code in REFUSALS else "node-error"
    kind, message = REFUSALS[code]
    said = f" Their note: {' '.join(note.split())!r}" if note else ""
    return kind(code, message.format(node=node, subject=subject or "a column") + said, subject)
