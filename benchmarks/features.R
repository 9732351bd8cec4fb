# Seconds that lavaan takes for one case of features.py: Rscript features.R CASE.json DATA.parquet
suppressMessages({library(lavaan); library(jsonlite); library(nanoparquet)})
paths <- commandArgs(TRUE)
case <- fromJSON(paths[1])
data <- as.data.frame(read_parquet(paths[2]))
given <- case$options[setdiff(names(case$options), c("modification_indices", "invariance"))]
names(given) <- chartr("_", ".", names(given))
steps <- list(given$group.equal)
if (isTRUE(case$options$invariance)) steps <- lapply(0:3, head, x = c("loadings", "intercepts", "residuals"))
invisible(sem("y ~ x", data.frame(x = rnorm(50), y = rnorm(50))))  # loads what lavaan loads on first use
cat(system.time(for (equal in steps) {
  if (length(equal)) given$group.equal <- equal
  fit <- suppressWarnings(do.call("sem", c(list(model = case$model, data = data), given)))
  parameterEstimates(fit)
  fitMeasures(fit, c("chisq", "cfi", "tli", "rmsea", "srmr", "aic"), fm.args = list(robust = FALSE))
  if (isTRUE(case$options$modification_indices)) modindices(fit)
})[["elapsed"]])
