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

# The robust indices are dropped only if their scaling is wrong. It rests on a matrix that should turn a sample's
# correlations into their residuals, and so must give 0 for any change that the parameters can follow.
dropped <- function(measures, fit, given) {
  pairs <- choose(length(lavNames(fit)), 2)
  slopes <- do.call(rbind, lapply(lavTech(fit, "delta"), tail, pairs))
  shares <- lavInspect(fit, "nobs") / nobs(fit)
  weights <- unlist(Map(function(each, share) share * tail(diag(each), pairs), lavTech(fit, "wls.v"), shares))
  spread <- lavTech(fit, "inverted.information")
  left <- slopes - slopes %*% spread %*% crossprod(slopes, weights * slopes)
  if (max(abs(left %*% spread)) < 1e-3 * max(abs(slopes %*% spread))) return(measures)
  measures[!endsWith(names(measures), ".robust")]
}

# Whether some polychoric correlation of a single group is less likely than one next to the boundary.
stops_short <- function(fit, data) {
  sample <- lavInspect(fit, "sampstat")
  statistic <- function(name) sample[[grep(paste0("^(res\\.)?", name, "$"), names(sample))]]
  limits <- function(item) {
    cuts <- c(-20, statistic("th")[startsWith(names(statistic("th")), paste0(item, "|"))], 20)
    x <- colnames(sample$res.slopes)
    predicted <- if (is.null(x)) 0 else drop(as.matrix(data[x]) %*% sample$res.slopes[item, ])
    level <- as.integer(factor(data[[item]]))
    cbind(cuts[level], cuts[level + 1]) - predicted
  }
  is_short <- function(items) {
    box <- na.omit(cbind(limits(items[1]), limits(items[2])))
    logl <- function(r) {
      corner <- function(i, j) pbivnorm::pbivnorm(box[, i], box[, j], r)
      sum(log(pmax(corner(2, 4) - corner(1, 4) - corner(2, 3) + corner(1, 3), 0)))
    }
    found <- statistic("cov")[items[1], items[2]]
    logl(sign(found) * 0.9999) > logl(found)
  }
  any(combn(lavNames(fit, "ov.ord"), 2, is_short))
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
  given <- c(given, arguments[setdiff(names(arguments), c("start", "robust", "boundary"))])
  if (!is.null(arguments$start)) given$start <- started(do.call(preset, c(given, do.fit = FALSE)), arguments$start)
  fit <- do.call(preset, given)
  if (!lavInspect(fit, "converged")) stop("did not converge")
  if (isTRUE(arguments$boundary)) return(list(stops_short = stops_short(fit, data)))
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
