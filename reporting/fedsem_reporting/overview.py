"""The head of a summary: what was fitted to what, and how well it fits. Text and HTML lay out the same panels."""

from dataclasses import dataclass

from fedsem_estimation.result import CheckRecord, FederationRecord, ResultRecord
from fedsem_reporting.wording import counted, printable, written, written_in

INTERVALS = {"perc": "percentile", "bca.simple": "bias-corrected"}
MEASURES: dict[str, dict[str, str]] = {
    "Model Test User Model": {
        "chisq": "Test statistic",
        "df": "Degrees of freedom",
        "pvalue": "P-value (Chi-square)",
        "chisq_scaling_factor": "Scaling correction factor",
        "chisq_shift": "Shift parameter",
    },
    "Model Test Baseline Model": {
        "baseline_chisq": "Test statistic",
        "baseline_df": "Degrees of freedom",
        "baseline_pvalue": "P-value",
    },
    "User Model versus Baseline Model": {
        "cfi": "Comparative Fit Index (CFI)",
        "tli": "Tucker-Lewis Index (TLI)",
        "nfi": "Normed Fit Index (NFI)",
        "cfi_robust": "Robust CFI",
        "tli_robust": "Robust TLI",
    },
    "Loglikelihood and Information Criteria": {
        "logl": "Loglikelihood user model (H0)",
        "unrestricted_logl": "Loglikelihood unrestricted model (H1)",
        "aic": "Akaike (AIC)",
        "bic": "Bayesian (BIC)",
        "bic2": "Sample-size adjusted Bayesian (SABIC)",
    },
    "Root Mean Square Error of Approximation": {
        "rmsea": "RMSEA",
        "rmsea_ci_lower": "90 percent confidence interval, lower",
        "rmsea_ci_upper": "90 percent confidence interval, upper",
        "rmsea_pvalue": "P-value H0: RMSEA <= 0.050",
        "rmsea_robust": "Robust RMSEA",
        "rmsea_ci_lower_robust": "90 percent robust interval, lower",
        "rmsea_ci_upper_robust": "90 percent robust interval, upper",
    },
    "Standardized Root Mean Square Residual": {
        "srmr": "SRMR",
        "srmr_within": "SRMR (within)",
        "srmr_between": "SRMR (between)",
    },
}


@dataclass(frozen=True)
class Panel:
    """Lines of a label and one value, or two values under `headings`."""

    title: str
    lines: list[tuple[str, ...]]
    headings: tuple[str, ...] = ()


def headline(result: ResultRecord) -> str:
    method = result["method"]
    iterations = counted(method["iterations"], "iteration")
    if result["converged"]:
        return f"The fit converged after {iterations}." if method["iterations"] else "The fit converged."
    return f"The fit did NOT converge ({method['status']} after {iterations}). Do not rely on these estimates."


def verdict(check: CheckRecord) -> str:
    at_fault = printable(", ".join(check["unidentified"]))
    return "The model is identified." if check["identified"] else f"The model is NOT identified. At fault: {at_fault}."


def panels(result: ResultRecord) -> list[Panel]:
    federation = [_federation(result["federation"])] if result["federation"] else []
    measures = [_measures(result, title, labels) for title, labels in MEASURES.items()]
    return [_set_up(result), *federation, *(panel for panel in measures if panel.lines)]


def check_panel(check: CheckRecord) -> Panel:
    lines = {
        "Identified": check["identified"],
        "Recursive": check["recursive"],
        "Observed variables": len(check["observed"]),
        "Latent variables": len(check["latent"]),
        "Sample moments": check["moments"],
        "Free parameters": check["npar"],
        "Degrees of freedom": check["df"],
    }
    return Panel("Model", [(label, written(value)) for label, value in lines.items()])


def _set_up(result: ResultRecord) -> Panel:
    method, data = result["method"], result["data"]
    lines = [
        ("Estimator", method["estimator"]),
        ("Standard errors", method["standard_errors"]),
        *_resampling(result),
        ("Information", method["information"]),
        ("Number of model parameters", result["fit"]["npar"]),
        ("Number of observations used", data["rows_used"]),
        ("Number of observations dropped", data["rows_dropped"] or None),
        ("Filter", result["options"].get("where")),
        ("Observations outside the filter", data.get("rows_filtered") or None),
        ("Observations left out for protection", data.get("rows_protected") or None),
        ("Values blanked for protection", data.get("cells_blanked") or None),
        *((f"Definition of {printable(name)}", text) for name, text in result["options"].get("define", {}).items()),
        ("Grouping variable", None if data.get("is_published") else result["options"].get("group")),
        ("Reference group", data["groups"][0]["label"]),
    ]
    for group in data["groups"]:
        where = "" if group["label"] is None else f" in {printable(group['label'])}"
        lines += [
            (f"Observations{where}", group["rows"] if where else None),
            (f"Number of clusters{where}", group["clusters"] or None),
            (f"Number of missing patterns{where}", group["patterns"]),
        ]
    return Panel("Estimation", [(label, written(value)) for label, value in lines if value is not None])


def _federation(federation: FederationRecord) -> Panel:
    lines = [
        ("Mode", federation["mode"]),
        ("Partition", federation["partition"]),
        ("Nodes", len(federation["nodes"])),
        ("Rows linked across nodes", federation["rows_linked"] or None),
        ("Linking", federation.get("linking")),
        ("Rounds", federation["rounds"]),
        ("Messages", federation["messages"]),
        ("Bytes", federation["bytes"]),
        *((f"Held at {printable(hold['node'])} for", hold["rule"]) for hold in federation["holds"]),
    ]
    return Panel("Federation", [(label, written(value)) for label, value in lines if value is not None])


def _measures(result: ResultRecord, title: str, labels: dict[str, str]) -> Panel:
    fit = result["fit"]
    scaled = any(fit.get(f"{name}_scaled") is not None for name in labels)
    lines: list[tuple[str, ...]] = []
    for name, label in labels.items():
        plain, corrected = written_in(fit, name), written_in(fit, f"{name}_scaled")
        if scaled and name.endswith(("_robust", "_factor", "_shift")):
            plain, corrected = "", plain
        if plain or corrected:
            lines.append((label, plain, corrected) if scaled else (label, plain))
    return Panel(title, lines, ("Standard", "Scaled") if scaled else ())


def _resampling(result: ResultRecord) -> list[tuple[str, str]]:
    weights, record = result["options"].get("sampling_weights"), result.get("bootstrap")
    lines = [("Sampling weights", written(weights))] if weights else []
    if record and record["interval"]:
        lines.append(("Bootstrap draws fitted", f"{record['draws'] - record['failed']:,} of {record['draws']:,}"))
        lines.append(("Intervals", INTERVALS[record["interval"]]))
    if record and (test := record["bollen_stine"]):
        lines.append(("Bollen-Stine p-value", written(test["pvalue"])))
    return lines
