\name{fedsem_sem}
\alias{fedsem_sem}
\alias{fedsem_cfa}
\alias{fedsem_growth}
\alias{fedsem_lavaan}
\alias{fedsem_result}
\title{Fit a model}
\description{Each has the defaults of lavaan's function of the same name, and takes a study in place of its data.}
\usage{
fedsem_sem(model, data, ..., datasets = NULL, mode = NULL)
fedsem_cfa(model, data, ..., datasets = NULL, mode = NULL)
fedsem_growth(model, data, ..., datasets = NULL, mode = NULL)
fedsem_lavaan(model, data, ..., datasets = NULL, mode = NULL)
fedsem_result(connection, job)
}
\arguments{
  \item{model}{Text in lavaan's syntax, or a named list of such texts.}
  \item{data}{A study; or a connection, for a job that stands alone.}
  \item{...}{lavaan's arguments, such as \code{estimator}, \code{missing}, \code{ordered}, \code{group},
    \code{group.equal} and \code{std.lv}. Also \code{where} (a filter), \code{define} (named expressions) and
    \code{invariance = TRUE}. An option that fedsem lacks is refused.}
  \item{datasets, mode}{As in \code{\link{fedsem_study}}, for a job that stands alone.}
  \item{connection}{What \code{\link{fedsem_connect}} returns.}
  \item{job}{The id of an earlier job.}
}
\value{
A fit, which has methods for \code{summary} (with lavaan's \code{fit.measures}, \code{standardized}, \code{ci},
\code{rsquare} and \code{modindices}), \code{coef}, \code{vcov}, \code{confint}, \code{fitted}, \code{residuals} (of
\code{type} \code{"raw"}, \code{"cor"}, \code{"normalized"} or \code{"standardized"}), \code{update}, \code{anova},
\code{logLik}, \code{nobs}, \code{as.data.frame} and lavaan's \code{fitMeasures}.
Several models, or an invariance sequence, give a named list of fits, which prints as its comparison.
}
\seealso{\code{\link{fedsem_table}}, \code{\link{fedsem_moments}}}
\examples{\dontrun{
configural <- fedsem_cfa("stress =~ s1 + s2 + s3 + s4", study)
metric <- fedsem_cfa("stress =~ s1 + s2 + s3 + s4", study, group.equal = "loadings")
anova(configural, metric)
}}
