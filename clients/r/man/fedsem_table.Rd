\name{fedsem_table}
\alias{fedsem_table}
\alias{fedsem_fit_measures}
\alias{fedsem_save}
\title{A fit's tables, measures, report and diagram}
\description{In a study, a table that was not asked for is computed now. Outside one, set its option when you fit.}
\usage{
fedsem_table(fit, table = "parameters")
fedsem_fit_measures(fit, measures = NULL)
fedsem_save(fit, file, table = "parameters", standardized = FALSE)
}
\arguments{
  \item{fit}{What \code{\link{fedsem_sem}} returns.}
  \item{table}{A table's name, such as \code{"standardized"}, \code{"r2"},
    \code{"modification_indices"}, \code{"effects"},
    \code{"score_tests"}, \code{"reliability"} or \code{"residuals"}.}
  \item{measures}{Names as in lavaan's \code{fitMeasures}. By default all.}
  \item{file}{Its suffix chooses the report (\file{.html}), a table (\file{.csv}) or the diagram (\file{.svg},
    \file{.png} or \file{.dot}).}
  \item{standardized}{Whether the diagram shows standardized estimates.}
}
\value{A data frame, or a named list of matrices; a named vector; and the file's name.}
\examples{\dontrun{
fedsem_table(fit, "modification_indices")
fedsem_save(fit, "report.html")
}}
