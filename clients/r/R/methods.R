# What R's usual generics give for a fit.

as.data.frame.fedsem_fit <- function(x, ...) fedsem_table(x, "parameters")

# lavaan names a parameter by its label, or else as in f=~x2.g2.
free_parameters <- function(fit) {
  table <- fedsem_table(fit)
  group <- match(table$group, unique(table$group))
  suffix <- paste0(ifelse(group > 1, paste0(".g", group), ""), ifelse(table$level %in% "between", ".l2", ""))
  table$name <- ifelse(is.na(table$label), paste0(table$lhs, table$op, table$rhs, suffix), table$label)
  table[table$free, ]
}

coef.fedsem_fit <- function(object, ...) with(free_parameters(object), stats::setNames(est, name))

vcov.fedsem_fit <- function(object, ...) {
  names <- names(coef(object))
  `dimnames<-`(fedsem_table(object, "vcov")[[1]], list(names, names))
}

confint.fedsem_fit <- function(object, parm, level = object$options$confidence, ...) {
  if (level != object$options$confidence) fail("bad-option", paste("Fit again with confidence =", level))
  table <- free_parameters(object)
  ends <- paste(format(50 * c(1 - level, 1 + level), trim = TRUE), "%")
  intervals <- matrix(c(table$ci.lower, table$ci.upper), ncol = 2, dimnames = list(table$name, ends))
  if (missing(parm)) intervals else intervals[parm, , drop = FALSE]
}

# As in lavaan, one group's moments stand alone, and those of several groups or levels are in a named list.
by_block <- function(fit, moments_of) {
  found <- lapply(fit$blocks, function(block) Filter(Negate(is.null), moments_of(block)))
  names(found) <- vapply(fit$blocks, function(block) paste(c(block$group, block$level), collapse = "."), "")
  if (length(found) == 1) found[[1]] else found
}

fitted.fedsem_fit <- function(object, ...) {
  by_block(object, function(block) list(
    cov = as_matrix(block$implied$covariance, block$observed, block$observed),
    mean = if (!is.null(block$implied$mean)) stats::setNames(as_numbers(block$implied$mean), block$observed)
  ))
}

residuals.fedsem_fit <- function(object, type = c("raw", "cor", "normalized", "standardized"), ...) {
  type <- match.arg(type)
  matrices <- fedsem_table(object, "residuals")
  kinds <- paste0(if (type %in% c("raw", "cor")) "residual" else type, c("_covariance", "_mean"))
  if (type == "cor") kinds <- c("residual_correlation", "")
  by_block(object, function(block) {
    found <- lapply(kinds, function(kind) matrices[[paste(c(kind, block$group, block$level), collapse = ".")]])
    if (is.null(found[[1]])) {
      fail("unknown-table", sprintf("There are no %s residuals: the model is too large, or its study has a budget.", type))
    }
    list(type = type, cov = found[[1]], mean = if (!is.null(found[[2]])) found[[2]][, 1])
  })
}

fitMeasures.fedsem_fit <- function(object, fit.measures = "all", ...) {
  fedsem_fit_measures(object, if (!identical(fit.measures, "all")) tolower(fit.measures))
}

nobs.fedsem_fit <- function(object, ...) object$data$rows_used

logLik.fedsem_fit <- function(object, ...) {
  structure(fedsem_fit_measures(object, "logl")[[1]], df = object$fit$npar, nobs = nobs(object), class = "logLik")
}

# Each argument is one fit, which goes by the argument's text, or a set of fits, which go by their own names.
anova.fedsem_fit <- function(object, ...) {
  labels <- vapply(as.list(substitute(list(object, ...)))[-1], function(argument) deparse(argument)[1], "")
  fits <- do.call(c, unname(Map(function(each, label) {
    if (inherits(each, "fedsem_fit")) return(stats::setNames(list(each), label))
    if (!inherits(each, "fedsem_fits")) fail("bad-option", sprintf("anova takes only fits, and %s is not one.", label))
    unclass(each)
  }, list(object, ...), labels)))
  jobs <- vapply(fits, function(fit) fit$origin$job, "")
  models <- vapply(fits, function(fit) paste0(fit$origin$name, ""), "")
  body <- list(jobs = as_array(unique(jobs)), models = lapply(split(models, jobs), as_array))
  found <- ask(fits[[1]]$origin$connection, route("compare"), body)
  for (each in found$warnings) if (each$code != "protected") warning(each$message, call. = FALSE)
  table <- structure(as_frame(found$models), scaled = found$scaled, indices = found$indices)
  known_as <- if (length(unique(jobs)) == 1) models else trimws(paste(jobs, models))
  table[c("name", "against")] <- lapply(table[c("name", "against")], function(its) names(fits)[match(its, known_as)])
  as_anova(table, strwrap(protection(found$warnings)))
}

anova.fedsem_fits <- anova.fedsem_fit

as_anova <- function(table, notes) {
  columns <- c(Df = "df", AIC = "aic", BIC = "bic", Chisq = "chisq", CFI = "cfi", RMSEA = "rmsea",
               `Chisq diff` = "chisq_diff", `Df diff` = "df_diff", `Pr(>Chisq)` = "pvalue")
  numbers <- data.frame(lapply(table[columns], as.numeric), row.names = make.unique(table$name))
  tests <- sprintf("%s is tested against %s.", table$name, table$against)[!is.na(table$against)]
  kinds <- sprintf("Chisq is unscaled, its differences are scaled, and CFI and RMSEA are %s.", attr(table, "indices"))
  heading <- c("Chi-squared difference tests", tests, if (attr(table, "scaled")) kinds, notes, "")
  structure(numbers, names = names(columns), heading = heading, class = c("anova", "data.frame"))
}
