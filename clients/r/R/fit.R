# Fitting, with lavaan's names for the functions and their arguments.

with_preset <- function(preset) {
  function(model, data, ..., datasets = NULL, mode = NULL) {
    options <- as_options(preset = preset, ...)
    body <- list(model = as_models(model), options = options, datasets = as_array(datasets), mode = mode)
    quietly <- if (isFALSE(options$warn)) suppressWarnings else identity
    fit <- quietly(fit_model(if (!missing(data)) data, body))
    if (inherits(fit, "fedsem_fit")) fit$call <- match.call()
    fit
  }
}

fedsem_sem <- with_preset("sem")
fedsem_cfa <- with_preset("cfa")
fedsem_growth <- with_preset("growth")
fedsem_lavaan <- with_preset("lavaan")

fit_model <- function(data, body) {
  if (inherits(data, "fedsem_study")) {
    body$study <- data$id
    data <- data$connection
  } else if (!inherits(data, "fedsem_connection")) {
    fail("bad-option", "data must be a study or a connection. For a table or matrix of your own, use lavaan.")
  } else if (is.null(body$options$vcov)) {
    # Outside a study, asking for it later would trouble the custodians again.
    body$options$vcov <- TRUE
  }
  submit(data, Filter(Negate(is.null), body))
}

submit <- function(connection, body) {
  finish(connection, ask(connection, route("jobs"), body, list(wait = 2)))
}

fedsem_result <- function(connection, job) finish(connection, ask(connection, route("jobs", job)))

finish <- function(connection, status) {
  result <- status$result
  if (is.null(result)) {
    way_back <- sprintf('fedsem_result(connection, "%s")', status$id)
    await(connection, route("jobs", status$id), status, c("done", "failed", "cancelled"), way_back)
    result <- ask(connection, route("jobs", status$id, "result"))
  }
  origin <- list(connection = connection, job = status$id, study = status$study)
  results <- if (is.null(result$results)) list(result) else result$results
  for (each in unique(unlist(lapply(results, `[[`, "warnings"), recursive = FALSE, use.names = FALSE))) {
    warning(warningCondition(each$message, code = each$code, class = "fedsem_warning"))
  }
  if (is.null(result$results)) return(as_fit(result, origin))
  fits <- Map(function(each, name) as_fit(each, c(origin, name = name)), result$results, names(result$results))
  structure(fits, origin = origin, class = "fedsem_fits")
}

as_fit <- function(result, origin) structure(c(result, list(origin = origin)), class = "fedsem_fit")

as_models <- function(model) {
  if (is.list(model)) lapply(model, as_models) else if (!is.null(model)) paste(model, collapse = "\n")
}

as_array <- function(names) if (!is.null(names)) as.list(unname(names))

as_options <- function(...) {
  options <- list(...)
  if (sum(nzchar(names(options))) < length(options)) {
    fail("bad-option", "Every option needs a name, as in estimator = \"MLR\".")
  }
  # JSON keeps the names of a list, and drops those of a vector.
  options <- lapply(options, function(value) if (is.null(names(value))) value else as.list(value))
  stats::setNames(options, as.character(names(options)))
}
