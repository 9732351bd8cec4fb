# The catalog and studies.

fedsem_catalog <- function(connection) {
  rows <- lapply(ask(connection, route("catalog"))$datasets, function(dataset) {
    lapply(dataset$variables, function(variable) {
      c(list(dataset = dataset$name, variable = variable$name), variable[-1], dataset[c("namespace", "online")])
    })
  })
  as_frame(unlist(rows, recursive = FALSE))
}

fedsem_study <- function(connection, title, model = NULL, ..., variables = character(), purpose = "", datasets = NULL,
                         researchers = character(), ends = NULL, mode = "ring", wait = TRUE) {
  body <- list(
    title = title, purpose = purpose, model = as_models(model), variables = as.list(unname(variables)),
    datasets = as_array(datasets), researchers = as.list(unname(researchers)), mode = mode,
    ends = if (!is.null(ends)) format(as.Date(ends)), options = as_options(...)
  )
  as_study(connection, ask(connection, route("studies"), body), wait)
}

fedsem_open_study <- function(connection, id, wait = TRUE) {
  as_study(connection, ask(connection, route("studies", id)), wait)
}

fedsem_studies <- function(connection) {
  shown <- c("id", "title", "state", "datasets", "variables", "submitted", "ends", "message")
  as_frame(lapply(ask(connection, route("studies"))$studies, `[`, shown))
}

fedsem_close <- function(study) {
  invisible(as_study(study$connection, ask(study$connection, route("studies", study$id, "close"), list()), FALSE))
}

as_study <- function(connection, status, wait) {
  if (wait) {
    way_back <- sprintf('fedsem_open_study(connection, "%s")', status$id)
    status <- await(connection, route("studies", status$id), status, c("ready", "failed", "ended"), way_back)
    if (status$state == "failed") fail(status$error$code, status$error$detail)
  }
  structure(c(status, list(connection = connection)), class = "fedsem_study")
}

print.fedsem_study <- function(x, ...) {
  cat(sprintf("Study %s: %s (%s, until %s)\n", x$id, x$title, x$state, x$ends))
  writeLines(strwrap(paste(c("Datasets:", "Variables:"), c(toString(x$datasets), toString(x$variables))), exdent = 2))
  if (nzchar(x$message)) writeLines(strwrap(x$message))
  invisible(x)
}

fedsem_describe <- function(study) {
  found <- ask(study$connection, route("studies", study$id, "description"))
  groups <- lapply(found$groups, as_sample)
  names(groups) <- vapply(found$groups, function(group) paste(group$column, "=", group$label), "")
  counts <- list(found = found$found, linked = found$linked, dropped = unlist(found$dropped), blanked = found$blanked)
  structure(c(as_sample(found), counts, list(groups = groups, warnings = found$warnings)), class = "fedsem_description")
}

as_sample <- function(sample) {
  names <- vapply(sample$variables, `[[`, "", "name")
  levels <- lapply(sample$variables, function(each) lapply(each$levels, function(level) c(each["name"], level)))
  list(
    rows = sample$rows,
    variables = as_frame(lapply(sample$variables, `[`, c("name", "n", "missing", "mean", "sd"))),
    levels = as_frame(unlist(levels, recursive = FALSE)),
    correlations = as_matrix(sample$correlations, names, names),
    patterns = as_frame(sample$patterns)
  )
}

print.fedsem_description <- function(x, ...) {
  dropped <- toString(paste(x$dropped, names(x$dropped)))
  cat(sprintf("%d of %d rows are used. Dropped: %s.\n\n", x$rows, x$found, dropped))
  print_frame(x$variables)
  cat("\nSee also $levels, $correlations, $patterns and $groups.\n")
  print_warnings(x$warnings)
  invisible(x)
}
