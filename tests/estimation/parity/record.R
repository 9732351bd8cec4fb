# Writes lavaan's and semTools' answers to the cases in cases.json into answers.json.
# Usage, in the project's folder: python -m tests.estimation.parity.survey | Rscript tests/estimation/parity/record.R
suppressMessages({library(lavaan); library(semTools); library(jsonlite)})

FOLDER <- "tests/estimation/parity"
MEASURES <- c("npar", "ntotal", "chisq", "df", "baseline.chisq", "baseline.df", "cfi", "tli", "logl", "aic", "bic",
              "unrestricted.logl", "rmsea", "rmsea.ci.upper", "srmr", "chisq.scaled", "cfi.scaled", "rmsea.scaled")
survey <- read.csv(file("stdin"))

keyed <- function(table, columns) {
  block <- if (is.null(table$block)) 1 else pmax(table$block, 1)
  values <- lapply(seq_len(nrow(table)), function(row) unlist(table[row, columns], use.names = FALSE))
  setNames(values, paste(table$lhs, table$op, ifelse(table$op == ":=", "", table$rhs), block))
}

by_group <- function(value, fit) if (lavInspect(fit, "ngroups") * lavInspect(fit, "nlevels") > 1) unname(value) else list(value)

TABLES <- list(
  vcov = function(fit, ...) unclass(vcov(fit)),
  wald = function(fit, constraints) lavTestWald(fit, paste(constraints, collapse = ";"))[c("stat", "df")],
  score_tests = function(fit, ...) sort(suppressWarnings(lavTestScore(fit))$uni$X2, decreasing = TRUE),
  residuals = function(fit, ...) sapply(c("normalized", "standardized"), simplify = FALSE, function(type) {
    lapply(by_group(residuals(fit, type = type), fit), function(its) {
      names(its) <- sub("^res[.]", "", names(its))
      ordinal <- list(threshold = c(its[["th"]]), slope = unclass(its[["slopes"]]))
      c(list(covariance = unclass(its[["cov"]]), mean = c(its[["mean"]])), Filter(length, ordinal))
    })
  }),
  reliability = function(fit, ...) lapply(by_group(suppressWarnings(reliability(fit)), fit), function(its) {
    t(its[c("alpha", "omega3", "avevar"), ])
  })
)

answer <- function(case) {
  options <- case$options
  preset <- if (is.null(options$preset)) "sem" else options$preset
  wanted <- options[intersect(names(TABLES), names(options))]
  options[c("preset", names(wanted))] <- NULL
  names(options) <- sub("group.order", "group.label", gsub("_", ".", names(options)))
  arguments <- c(list(model = case$model, data = survey, bad.marker.crit = 0), options)
  if (!is.null(c(options$missing, options$cluster))) arguments$em.h1.args <- list(tol = 1e-9)
  set.seed(1)
  fit <- suppressWarnings(do.call(preset, arguments))
  stopifnot(lavInspect(fit, "converged"))
  rows <- parameterEstimates(fit)
  standardized <- standardizedSolution(fit)
  standardized <- standardized[!(standardized$lhs %in% options$aux | standardized$rhs %in% options$aux), ]
  standardized$block <- rows$block
  rows[c("std", "std.se")] <- standardized[c("est.std", "se")]
  measures <- fitMeasures(fit)
  measures <- measures[setdiff(intersect(MEASURES, names(measures)), case$differs)]
  names(measures) <- gsub(".", "_", names(measures), fixed = TRUE)
  found <- list(fit = as.list(measures[is.finite(measures)]), parameters = keyed(rows, c("est", "se", "std", "std.se")))
  if (length(wanted)) found$standardized <- keyed(standardized, c("z", "pvalue", "ci.lower", "ci.upper"))
  c(found, Map(function(table, value) table(fit, value), TABLES[names(wanted)], wanted))
}

cases <- fromJSON(file.path(FOLDER, "cases.json"), simplifyDataFrame = FALSE)
lines <- vapply(names(cases), function(name) {
  sprintf('"%s": %s', name, toJSON(answer(cases[[name]]), auto_unbox = TRUE, digits = I(7), na = "null"))
}, "")
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), file.path(FOLDER, "answers.json"))
