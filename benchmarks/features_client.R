# Seconds that the R client takes for one case of features.py: Rscript features_client.R CASE.json LIBRARY
paths <- commandArgs(TRUE)
library(fedsem, lib.loc = paths[2])
case <- jsonlite::fromJSON(paths[1])
hub <- fedsem_connect()
invisible(fedsem_catalog(hub))  # This loads httr2, as any session has before its first fit.
cat(system.time({
  fit <- suppressWarnings(suppressMessages(do.call(fedsem_sem, c(list(case$model, hub), case$options))))
  for (each in if (inherits(fit, "fedsem_fits")) fit else list(fit)) {
    as.data.frame(each)
    for (table in intersect(c("modification_indices", "effects"), names(case$options))) fedsem_table(each, table)
  }
})[["elapsed"]])
