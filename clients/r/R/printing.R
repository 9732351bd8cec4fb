# Fits as text.

print_frame <- function(frame) {
  cells <- lapply(frame, function(column) {
    text <- if (is.double(column)) formatC(column, format = "f", digits = 3) else as.character(column)
    ifelse(is.na(column), "", text)
  })
  if (!is.null(frame$pvalue)) cells$pvalue[frame$pvalue < 0.001] <- "<.001"
  print(list2DF(Filter(function(text) any(nzchar(text)), cells)), row.names = FALSE)
}

print_warnings <- function(warnings) {
  for (each in warnings) writeLines(c("", strwrap(sprintf("Warning [%s]: %s", each$code, each$message), exdent = 2)))
}

print_heading <- function(fit, measures) {
  outcome <- if (fit$converged) "converged" else "DID NOT CONVERGE"
  cat(sprintf("A fedsem fit by %s of %d rows at %d nodes, which %s.\n",
              fit$method$estimator, nobs(fit), length(fit$federation$nodes), outcome))
  groups <- unlist(lapply(fit$data$groups, function(group) sprintf("%s (%d)", group$label, group$rows)))
  cat(sprintf("Groups: %s. The reference group is %s.\n", toString(groups), fit$blocks[[1]]$group), "\n", sep = "")
  all <- fedsem_fit_measures(fit)
  shown <- all[grepl(measures, names(all)) & !is.na(all)]
  text <- format(round(shown, 3), drop0trailing = TRUE)
  text[grepl("pvalue", names(shown)) & shown < 0.001] <- "<.001"
  print(noquote(text))
}

print.fedsem_fit <- function(x, ...) {
  print_heading(x, "^(chisq|df|pvalue)(.scaled)?$")
  print_warnings(x$warnings)
  invisible(x)
}

print.fedsem_fits <- function(x, ...) {
  print(anova(x))
  invisible(x)
}

SECTIONS <- c(`=~` = "Latent Variables", `<~` = "Composites", `~` = "Regressions", `~~` = "Covariances",
              `~1` = "Intercepts", `|` = "Thresholds", variance = "Variances", `~*~` = "Scaling Factors",
              `:=` = "Defined Parameters")

# These are shown whenever the fit was asked for them.
FURTHER_TABLES <- c(wald = "Wald test", score_tests = "Score tests", reliability = "Reliability", effects = "Effects",
                    paths = "Indirect paths", simple_slopes = "Simple slopes")

summary.fedsem_fit <- function(object, fit.measures = FALSE, standardized = FALSE, ci = FALSE, rsquare = FALSE,
                               modindices = FALSE, ...) {
  columns <- c("lhs", "op", "rhs", "group", "level", "label", "est", "se", "z", "pvalue",
               if (ci) c("ci.lower", "ci.upper"), if (standardized) c("std.lv", "std.all"))
  indices <- if (fit.measures) "|cfi|tli|rmsea|rmsea.ci.lower|rmsea.ci.upper|srmr|aic|bic" else ""
  titles <- c(if (rsquare) c(r2 = "R-square"), FURTHER_TABLES[lengths(object[names(FURTHER_TABLES)]) > 0],
              if (modindices) c(modification_indices = "Modification indices"))
  parts <- list(
    fit = object, measures = sprintf("^(chisq|df|pvalue%s)(.scaled|.robust)?$", indices),
    parameters = fedsem_table(object)[columns],
    tables = stats::setNames(lapply(names(titles), plain_table, fit = object), titles)
  )
  structure(parts, class = "fedsem_summary")
}

in_sections <- function(table) {
  section <- SECTIONS[ifelse(table$op == "~~" & table$lhs == table$rhs, "variance", table$op)]
  title <- paste0(section, ifelse(is.na(table$group), "", paste(", group", table$group)),
                  ifelse(is.na(table$level), "", paste(",", table$level)))
  block <- ifelse(table$op == ":=", "", paste(table$group, table$level))
  in_order <- order(match(block, block), match(section, SECTIONS))
  split(table[setdiff(names(table), c("group", "level"))], factor(title, unique(title[in_order])))
}

print.fedsem_summary <- function(x, ...) {
  print_heading(x$fit, x$measures)
  tables <- c(in_sections(x$parameters), Filter(length, x$tables))
  for (title in names(tables)) {
    cat("\n", title, ":\n", sep = "")
    print_frame(tables[[title]])
  }
  print_warnings(x$fit$warnings)
  invisible(x)
}
