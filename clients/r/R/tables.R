# The coordinator's JSON as data frames and matrices.

as_frame <- function(records) {
  columns <- unique(unlist(lapply(records, names)))
  cell <- function(value) if (!length(value)) NA else if (is.list(value)) toString(unlist(value)) else value
  cells <- lapply(columns, function(column) unlist(lapply(records, function(record) cell(record[[column]]))))
  list2DF(stats::setNames(cells, columns))
}

as_numbers <- function(values) vapply(values, function(value) if (is.null(value)) NA_real_ else value, 0)

as_matrix <- function(rows, row_names = NULL, column_names = NULL) {
  values <- as_numbers(unlist(rows, recursive = FALSE))
  matrix(values, length(rows), byrow = TRUE, dimnames = list(unlist(row_names), unlist(column_names)))
}

fedsem_table <- function(fit, table = "parameters") {
  found <- plain_table(fit, table)
  said <- protection(fit$warnings)
  if (is.data.frame(found) && nrow(found) && length(said)) found$warnings <- c(said[1], rep(NA, nrow(found) - 1))
  found
}

# What custodians had left out must stay with a table that is written to a file.
protection <- function(warnings) unlist(lapply(warnings, function(each) if (each$code == "protected") each$message))

plain_table <- function(fit, table) {
  table <- gsub(".", "_", table, fixed = TRUE)
  if (table == "standardized") return(dotted(standardized_solution(fit$origin)))
  found <- fit[[table]]
  if (is.null(found) && isFALSE(fit$options[[table]]) && !is.null(fit$origin$study)) found <- refit(fit, table)[[table]]
  if (is.null(found)) {
    fail("unknown-table", sprintf("The fit has no table %s. If that is an option, set it and fit again.", table))
  }
  if (!is.null(names(found))) return(dotted(as_frame(list(found))))
  if (!length(found) || is.null(found[[1]]$values)) return(dotted(as_frame(found)))
  names <- vapply(found, function(each) paste(c(each$name, each$group, each$level), collapse = "."), "")
  stats::setNames(lapply(found, function(each) as_matrix(each$values, each$rows, each$columns)), names)
}

# lavaan writes std.all where the coordinator writes std_all.
dotted <- function(named) stats::setNames(named, gsub("_", ".", names(named), fixed = TRUE))

# The coordinator works this table out as CSV, in which an apostrophe keeps a spreadsheet from running a cell.
standardized_solution <- function(origin) {
  response <- respond(origin$connection, route("jobs", origin$job, "result.csv"), query = list(table = "standardized"))
  text <- httr2::resp_body_string(response, "UTF-8")
  table <- utils::read.csv(text = text, colClasses = "character", na.strings = "", encoding = "UTF-8")
  table[] <- lapply(table, function(column) sub("^'( *[-=+@])", "\\1", column))
  if (!is.null(origin$name)) table <- table[table$model == origin$name, ]
  table$rhs[is.na(table$rhs)] <- ""
  numbers <- lapply(table[c("est_std", "se", "z", "pvalue", "ci_lower", "ci_upper")], as.numeric)
  list2DF(c(table[c("lhs", "op", "rhs", "group", "level", "label")], numbers))
}

refit <- function(fit, option) {
  options <- utils::modifyList(fit$options, stats::setNames(list(TRUE), option))
  suppressWarnings(submit(fit$origin$connection, list(model = fit$model, study = fit$origin$study, options = options)))
}

fedsem_fit_measures <- function(fit, measures = NULL) {
  all <- dotted(as_numbers(fit$fit))
  unknown <- setdiff(measures, names(all))
  if (length(unknown)) {
    fail("unknown-measure", sprintf("The fit has no %s. It has %s.", toString(unknown), toString(names(all))))
  }
  if (is.null(measures)) all else all[measures]
}

fedsem_save <- function(fit, file, table = "parameters", standardized = FALSE) {
  origin <- if (inherits(fit, "fedsem_fits")) attr(fit, "origin") else fit$origin
  suffix <- tolower(sub(".*\\.", "", file))
  diagram <- list("diagram", list(format = suffix, standardized = tolower(standardized), model = origin$name))
  part <- switch(suffix,
    html = list("report", list()), csv = list("result.csv", list(table = table)),
    svg = diagram, png = diagram, dot = diagram,
    fail("unknown-format", "The file's name must end in .html, .csv, .svg, .png or .dot.")
  )
  response <- respond(origin$connection, route("jobs", origin$job, part[[1]]), query = part[[2]])
  writeBin(httr2::resp_body_raw(response), file)
  invisible(file)
}
