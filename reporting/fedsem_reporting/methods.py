"""A methods paragraph to adapt for a paper, and the record of where a result came from."""

import re
from collections.abc import Iterator

from fedsem_estimation.estimators import ESTIMATORS
from fedsem_estimation.options import Options, read_options
from fedsem_estimation.result import FederationRecord, ResultRecord
from fedsem_estimation.statistics.needs import SITE
from fedsem_reporting.overview import INTERVALS, Panel
from fedsem_reporting.wording import counted, printable, written, written_in

ERRORS = {
    "standard": "Standard errors are based on the {} information.",
    "robust": "Standard errors are robust to non-normality.",
    "sandwich": "Standard errors are sandwich estimates, based on the {} information.",
    "cluster-robust": "Standard errors are robust to clustering.",
    "normal-theory": "Standard errors are sandwich estimates for normal data, and the test is Browne's.",
    "bootstrap": "Standard errors are bootstrap estimates.",
}
EQUALITIES = {
    "means": "factor means",
    "residuals": "residual variances",
    "residual.covariances": "residual covariances",
    "lv.variances": "factor variances",
    "lv.covariances": "factor covariances",
    "composite.weights": "composites' weights",
}
"""These kinds of `group_equal` have other names in prose."""
ALWAYS_STATED = ("preset", "estimator", "missing", "confidence")
"""The provenance lists any other option only if it differs from its default."""
LINKING: dict[str | None, str] = {
    "direct": " Linking was direct, by Diffie-Hellman pseudonyms and homomorphic (BFV) products between the sites.",
    "assisted": " Linking was assisted by the coordinator, which saw only pseudonyms and masked values.",
}


def methods_paragraph(result: ResultRecord) -> str:
    method, federation = result["method"], result["federation"]
    kind = "two-level structural equation model" if result["data"]["icc"] is not None else "structural equation model"
    estimator = (
        "full-information " * (result["options"].get("missing") in ("fiml", "fiml.x"))
        + "Wishart " * (result["options"].get("likelihood") == "wishart")
        + ESTIMATORS[method["estimator"]].wording
    )
    sentences = [
        f"We estimated a {kind} with {counted(int(result['fit']['npar'] or 0), 'free parameter')} "
        f"by {estimator} in fedsem {result['versions'].get('fedsem', '')}.",
        *_preparation(result),
        _sample(result),
        _protection(result),
        *_groups(result),
        _ordinal(result),
        f"Rows were weighted by {weights}." if (weights := result["options"].get("sampling_weights")) else "",
        _sites(federation) if federation else "",
        _rotation(result),
        ERRORS[method["standard_errors"]].format(method["information"]),
        _test(method["scaled_test"]),
        _monte_carlo(result),
        *_bootstrap(result),
        _fit(result) if result["converged"] else "The estimation did not converge.",
    ]
    return printable(" ".join(filter(None, sentences)))


def provenance(result: ResultRecord) -> Panel:
    lines = [(f"{name} version", version) for name, version in result["versions"].items()]
    if federation := result["federation"]:
        lines.append(("Job", federation["job"]))
        lines += [
            (f"{node['node']}/{node['dataset']}", f"{', '.join(node['variables'])} (data version {node['version']})")
            for node in federation["nodes"]
        ]
    else:
        lines.append(("Data", "a published matrix" if result["data"].get("is_published") else "one pooled table"))
    chosen = [
        f"{name}={value}"
        for name, value in result["options"].items()
        if (field := Options.model_fields.get(name))
        and (name in ALWAYS_STATED or (value != field.default and (value or value is False)))
    ]
    lines += [
        ("Rows used", written(result["data"]["rows_used"])),
        ("Rows dropped", written(result["data"]["rows_dropped"])),
        ("Options", ", ".join(chosen)),
    ]
    return Panel("Provenance", [(printable(label), printable(value)) for label, value in lines])


def _sample(result: ResultRecord) -> str:
    data = result["data"]
    source = "the published moments of " if data.get("is_published") else ""
    text = f"The analysis used {source}{counted(data['rows_used'], 'observation')}"
    if clusters := sum(group["clusters"] or 0 for group in data["groups"]):
        text += f" in {counted(clusters, 'cluster')}"
    if len(data["groups"]) > 1:
        sizes = "; ".join(f"{group['label']}, n = {group['rows']:,}" for group in data["groups"])
        text += f" from {len(data['groups'])} groups ({sizes})"
    return text + (f", after excluding {data['rows_dropped']:,}." if data["rows_dropped"] else ".")


def _groups(result: ResultRecord) -> Iterator[str]:
    options, groups = result["options"], result["data"]["groups"]
    if len(groups) < 2:
        return
    if (column := options.get("group")) and not result["data"].get("is_published"):
        yield f"Observations were grouped by {'site' if column == SITE else column}."
    yield f"The reference group was {groups[0]['label']}."
    if kinds := [EQUALITIES.get(kind, kind) for kind in options.get("group_equal") or ()]:
        exempt = f", except {', '.join(options['group_partial'])}" if options.get("group_partial") else ""
        listed = " and ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        yield f"We held equal across groups the {listed}{exempt}."


def _preparation(result: ResultRecord) -> Iterator[str]:
    options, filtered = result["options"], result["data"].get("rows_filtered", 0)
    if definitions := options.get("define"):
        yield f"We defined {'; '.join(f'{name} as {text}' for name, text in definitions.items())}."
    if where := options.get("where"):
        yield f"Only observations with {where.strip()} were eligible, which left out {filtered:,}."
    if auxiliary := options.get("auxiliary"):
        yield f"The auxiliary variables ({', '.join(auxiliary)}) entered as saturated correlates."


def _protection(result: ResultRecord) -> str:
    rows, cells = result["data"].get("rows_protected", 0), result["data"].get("cells_blanked", 0)
    lost = [f"{counted(rows, 'further observation')} left out"] * bool(rows)
    lost += [f"{counted(cells, 'value')} treated as missing"] * bool(cells)
    return f"To protect individuals, the data's custodians had {' and '.join(lost)}." if lost else ""


def _ordinal(result: ResultRecord) -> str:
    ordinal, options = {row["lhs"] for row in result["parameters"] if row["op"] == "|"}, result["options"]
    if not ordinal:
        return ""
    covariates = result["blocks"][0]["fixed_x"]
    is_mixed = len(ordinal) + len(covariates) < len(result["variables"])
    return (
        f"We treated {counted(len(ordinal), 'variable')} as ordinal, and fitted thresholds and polychoric"
        f"{' and polyserial' * is_mixed} correlations{', given the covariates,' * bool(covariates)} in the "
        f"{options['parameterization']} parameterization, with {options['missing']} deletion."
    )


def _test(kind: str | None) -> str:
    if kind == "scaled-shifted":
        return "The test statistic is scaled and shifted (Asparouhov and Muthén, 2010)."
    return f"The test statistic has the {kind.title()} scaling." if kind else ""


def _sites(federation: FederationRecord) -> str:
    sites = len({node["node"] for node in federation["nodes"] if node.get("used", True)})
    if sites == 1:
        return "The records stayed at one site, which released only aggregates."
    if federation["mode"] == "ring" or federation["partition"] != "horizontal":
        added = "their contributions were added by a masked secure sum"
    else:
        added = "each site's aggregates were sent to a trusted coordinator"
    text = f"The records stayed at {sites:,} sites ({federation['partition']} partition), and {added}"
    text += ", which gives the estimates of the pooled data."
    if federation["rows_linked"]:
        text += f" The records of {federation['rows_linked']:,} people were linked across sites."
    return text + LINKING.get(federation.get("linking"), "")


def _rotation(result: ResultRecord) -> str:
    options = result["options"]
    if not re.search(r"^[^#!\n]*\befa\s*\(", result["model"], re.MULTILINE) or options["rotation"] == "none":
        return ""
    is_orthogonal = read_options(options).rotates_orthogonally
    return f"Exploratory factors had an {'orthogonal' if is_orthogonal else 'oblique'} {options['rotation']} rotation."


def _monte_carlo(result: ResultRecord) -> str:
    draws, seed = result["options"].get("monte_carlo"), result["options"].get("seed")
    return f"Monte Carlo intervals are based on {draws:,} draws (seed {seed})." if draws else ""


def _bootstrap(result: ResultRecord) -> Iterator[str]:
    if not (record := result.get("bootstrap")):
        return
    units, options = "clusters" if result["options"].get("cluster") else "rows", result["options"]
    failed = f", of which {record['failed']:,} could not be fitted" * bool(record["failed"])
    yield f"We drew {record['draws']:,} Poisson bootstrap samples of {units} (seed {options['seed']}){failed}."
    if record["interval"]:
        yield f"Confidence intervals are {INTERVALS[record['interval']]} intervals."
    if (test := record["bollen_stine"]) and test["pvalue"] is not None:
        yield f"The Bollen-Stine test gave p = {written(test['pvalue'])}."


def _fit(result: ResultRecord) -> str:
    if result["fit"].get("df") == 0:
        return "The model is saturated, so its fit cannot be tested."
    scaled = "_scaled" if result["method"]["scaled_test"] else ""
    robust = "_robust" if result["fit"].get("cfi_robust") is not None else scaled
    fit = {name: written_in(result["fit"], name) for name, value in result["fit"].items() if value is not None}
    if f"chisq{scaled}" not in fit:
        return ""
    pvalue = fit.get(f"pvalue{scaled}")
    parts = [f"{'scaled ' * bool(scaled)}χ²({fit['df']}) = {fit[f'chisq{scaled}']}"]
    parts += [] if pvalue is None else ["p < 0.001" if pvalue.startswith("<") else f"p = {pvalue}"]
    for name in (f"cfi{robust}", f"tli{robust}", "srmr", f"rmsea{robust}"):
        if name in fit:
            index, _, kind = name.partition("_")
            parts.append(f"{kind} {index.upper()} = {fit[name]}".strip())
    bounds = [fit.get(f"rmsea_ci_{side}{robust}") for side in ("lower", "upper")]
    interval = f" (90% CI {bounds[0]} to {bounds[1]})" if all(bounds) else ""
    return f"The fit was {', '.join(parts)}{interval}."
