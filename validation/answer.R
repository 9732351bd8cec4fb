# lavaan's answer to each case: Rscript answer.R NAME.json ... reads NAME.csv too, and writes NAME.lavaan.json.
suppressMessages({library(lavaan); library(jsonlite)})

placed <- function(rows, fit) {
  block <- if (is.null(rows$block)) rep(1, nrow(rows)) else replace(rows$block, rows$block == 0, NA)
  labels <- lavInspect(fit, "group.label")
  levels <- lavInspect(fit, "nlevels")
  rows$group <- if (length(labels) > 1) labels[(block - 1) %/% levels + 1] else rep(NA, nrow(rows))
  rows$level <- if (levels > 1) c("within", "between")[(block - 1) %% levels + 1] else rep(NA, nrow(rows))
  setNames(rows, chartr(".", "_", names(rows)))
}

started <- function(fit, start) {
  table <- parTable(fit)
  names <- with(placed(table, fit), paste(lhs, op, rhs, group, level))
  at <- with(start, pmin(match(names, paste(lhs, op, rhs, group, level)),
                         match(names, ifelse(op == "~~", paste(rhs, op, lhs, group, level), "")), na.rm = TRUE))
  table$est <- ifelse(table$free > 0 & !is.na(at), start$est[at], table$start)
  table[table$block > 0, ]
}

# An ordinal fit's robust indices are dropped only if they rest on other degrees of freedom than its test.
dropped <- function(measures, fit, given) {
  if (lavaan:::lav_fit_catml_dwls(fit)$df3 == measures[["df"]]) return(measures)
  measures[!endsWith(names(measures), ".robust")]
}

# The baseline's scaling factor is taken from lavaan's own fits to one group at a time.
averaged <- function(measures, fit, given) {
  terms <- lavaan:::lav_fit_catml_dwls(fit)
  alone <- function(rows) do.call(sem, c(given[!grepl("^group|^data", names(given))], list(data = rows)))
  groups <- split(given$data, given$data[[given$group]])
  scaling <- mean(sapply(groups, function(rows) lavaan:::lav_fit_catml_dwls(alone(rows))$c.hat3.null))
  excess <- with(terms, c(XX3 - c.hat3 * df3, XX3.null - scaling * df3.null))
  measures[["cfi.robust"]] <- 1 - max(excess[1], 0) / max(excess, 0)
  measures[["tli.robust"]] <- 1 - excess[1] / terms$df3 / (excess[2] / terms$df3.null)
  measures
}

answer <- function(case, data) {
  given <- case$options[setdiff(names(case$options), c("preset", "modification_indices"))]
  names(given) <- chartr("_", ".", sub("group_order", "group_label", names(given)))
  # fedsem never switches a marker, and converges the saturated model fully.
  given <- c(given, list(model = case$model, data = data, bad.marker.crit = 0, em.h1.args = list(tol = 1e-9)))
  if (grepl("level:", case$model)) given$fit.by.level <- FALSE # It is not compared, and takes over half of the time.
  preset <- if (is.null(case$options$preset)) "sem" else case$options$preset
  arguments <- case$arguments
  given <- c(given, arguments[setdiff(names(arguments), c("start", "robust"))])
  if (!is.null(arguments$start)) given$start <- started(do.call(preset, c(given, do.fit = FALSE)), arguments$start)
  fit <- do.call(preset, given)
  if (!lavInspect(fit, "converged")) stop("did not converge")
  # With weights and FIML, lavaan's robust indices can end in an error.
  measures <- tryCatch(fitMeasures(fit), error = function(error) fitMeasures(fit, fm.args = list(robust = FALSE)))
  if (!is.null(arguments$robust)) measures <- match.fun(arguments$robust)(measures, fit, given)
  rows <- parameterEstimates(fit, standardized = TRUE, remove.eq = FALSE, remove.ineq = FALSE, remove.system.eq = FALSE)
  rows$std.all.se <- standardizedSolution(fit, remove.eq = FALSE, remove.ineq = FALSE)$se
  explained <- parameterEstimates(fit, rsquare = TRUE)
  list(
    fit = setNames(as.list(unclass(measures)), chartr(".", "_", names(measures))),
    parameters = placed(rows, fit),
    r2 = placed(explained[explained$op == "r2", ], fit),
    modification_indices = if (isTRUE(case$options$modification_indices)) {
      tryCatch(placed(modindices(fit, minimum.value = 2), fit), error = function(error) NULL)
    }
  )
}

for (path in commandArgs(TRUE)) {
  warnings <- character()
  found <- withCallingHandlers(
    tryCatch(answer(fromJSON(path), read.csv(sub("json$", "csv", path))), error = function(e) list(error = e$message)),
    warning = function(w) {
      warnings <<- c(warnings, gsub("\\s+", " ", w$message))
      invokeRestart("muffleWarning")
    }
  )
  write_json(c(found, list(warnings = I(warnings))), sub("json$", "lavaan.json", path),
             auto_unbox = TRUE, digits = I(12), na = "null", null = "null")
}
