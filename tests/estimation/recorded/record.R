# Writes lavaan's answers to the cases in cases.json, on the simulated data beside it, into answers.json.
# Usage, in this folder: Rscript record.R
suppressMessages({library(lavaan); library(jsonlite)})

MEASURES <- c("npar", "ntotal", "chisq", "df", "baseline.chisq", "baseline.df", "cfi", "tli", "nfi", "ifi", "rni",
              "logl", "unrestricted.logl", "aic", "bic", "bic2", "rmsea", "rmsea.ci.lower", "rmsea.ci.upper",
              "rmsea.pvalue", "srmr", "srmr_within", "srmr_between", "chisq.scaled", "baseline.chisq.scaled",
              "cfi.scaled", "rmsea.scaled")
ROBUST <- c("cfi.robust", "tli.robust", "rmsea.robust", "rmsea.ci.upper.robust")

keyed <- function(table, columns) {
  block <- if (is.null(table$block)) 1 else pmax(table$block, 1)
  rhs <- ifelse(table$op == ":=", "", table$rhs)
  values <- lapply(seq_len(nrow(table)), function(row) unlist(table[row, columns], use.names = FALSE))
  setNames(values, paste(table$lhs, table$op, rhs, block))[!table$op %in% c("==", "<", ">")]
}

answer <- function(case) {
  options <- case$options
  preset <- if (is.null(options$preset)) "sem" else options$preset
  wants_indices <- isTRUE(options$modification_indices)
  options$preset <- options$modification_indices <- NULL
  names(options) <- gsub("_", ".", names(options))
  data <- read.csv(case$data)
  arguments <- c(list(model = case$model, data = data, bad.marker.crit = 0), options)
  if (!is.null(options$group)) arguments$group.label <- sort(unique(data[[options$group]]))
  if (identical(options$estimator, "WLS")) arguments$ordered <- FALSE
  if (!is.null(options$missing) || !is.null(options$cluster)) arguments$em.h1.args <- list(tol = 1e-9)
  fit <- suppressWarnings(do.call(preset, arguments))
  stopifnot(lavInspect(fit, "converged"))
  rows <- parameterEstimates(fit, standardized = TRUE, remove.eq = FALSE, remove.ineq = FALSE, remove.system.eq = FALSE)
  rows$std.se <- standardizedSolution(fit, remove.eq = FALSE, remove.ineq = FALSE)$se
  measures <- fitMeasures(fit)
  measures <- measures[intersect(c(MEASURES, if ("chisq.scaled" %in% names(measures)) ROBUST), names(measures))]
  names(measures) <- gsub(".", "_", names(measures), fixed = TRUE)
  list(fit = as.list(measures[is.finite(measures)]),
       parameters = keyed(rows, c("est", "se", "std.lv", "std.all", "std.se")),
       indices = if (wants_indices) keyed(modindices(fit, minimum.value = 1), c("mi", "epc")))
}

cases <- fromJSON("cases.json", simplifyDataFrame = FALSE)
lines <- vapply(names(cases), function(name) {
  sprintf('"%s": %s', name, toJSON(answer(cases[[name]]), auto_unbox = TRUE, digits = I(8), na = "null", null = "null"))
}, "")
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "answers.json")
