# The repository's tests/clients/test_r.py starts a federation for these, and names it and its pooled table.
skip_if_not(nzchar(Sys.getenv("FEDSEM_POOLED")), "no federation is running")

suppressPackageStartupMessages(library(lavaan))
hub <- fedsem_connect()
pooled <- read.csv(Sys.getenv("FEDSEM_POOLED"))
model <- c("f =~ q1 + q2 + q3 + q4", "y ~ f")
open <- function(...) suppressMessages(fedsem_study(hub, "Zufriedenheit in Łódź", ...))
study <- open(model, group = "area", where = "age >= 20", define = c(q4 = "6 - q4"))
used <- transform(subset(pooled, age >= 20), q4 = 6 - q4)

test_that("the catalog and the description are data frames", {
  expect_equal(unique(subset(fedsem_catalog(hub), variable == "q1")$levels), "1, 2, 3, 4, 5")
  expect_true("Zufriedenheit in Łódź" %in% fedsem_studies(hub)$title)
  described <- fedsem_describe(fedsem_open_study(hub, study$id))
  expect_equal(described$variables$mean, unname(colMeans(used[described$variables$name])))
  expect_equal(described$correlations["q1", "y"], cor(used$q1, used$y))
  expect_output(print(described), paste(nrow(used), "of", nrow(pooled)))
})

test_that("a fit behaves as lavaan's fit of the pooled table", {
  ours <- fedsem_sem(model, study, group = NULL, std.lv = TRUE)
  theirs <- lavaan::sem(model, used, std.lv = TRUE)
  expect_equal(coef(ours)[names(lavaan::coef(theirs))], unclass(lavaan::coef(theirs)), tolerance = 1e-4)
  expect_equal(vcov(ours)["y~f", "f=~q2"], lavaan::vcov(theirs)["y~f", "f=~q2"], tolerance = 1e-3)
  expect_equal(c(nobs(ours), AIC(ours)), c(nrow(used), lavaan::fitMeasures(theirs)[["aic"]]))
  expect_equal(mean(confint(ours, "y~f")), coef(ours)[["y~f"]])
  expect_equal(max(fedsem_table(ours, "modification_indices")$mi), max(lavaan::modindices(theirs)$mi), tolerance = 1e-3)
  expect_output(print(summary(ours, fit.measures = TRUE, standardized = TRUE)), "Regressions:.*std.all")
  both <- merge(fedsem_table(ours, "standardized"), standardizedSolution(theirs), by = c("lhs", "op", "rhs"))
  expect_equal(nrow(both), nrow(as.data.frame(ours)))
  expect_equal(both$ci.lower.x, both$ci.lower.y, tolerance = 1e-4)
  expect_equal(fitted(ours)$cov, unclass(lavaan::fitted(theirs)$cov), tolerance = 1e-4)
  for (type in c("raw", "cor", "standardized")) {
    expect_equal(resid(ours, type = type)$cov["q1", ], resid(theirs, type = type)$cov["q1", ], tolerance = 1e-2)
  }
  expect_equal(fitMeasures(ours, c("cfi", "df")), unclass(fitMeasures(theirs, c("cfi", "df"))), tolerance = 1e-5)
  expect_match(readLines(fedsem_save(ours, tempfile(fileext = ".dot")))[1], "digraph")
})

test_that("lavaan's fit of the released statistics is the study's own, with groups", {
  configural <- fedsem_sem(model, study)
  metric <- update(configural, group.equal = "loadings")
  expect_output(print(summary(metric)), "reference group is rural")
  theirs <- do.call("sem", c(list(model, group.equal = "loadings"), fedsem_moments(study, "area")))
  expect_equal(fedsem_fit_measures(metric, "chisq"), unclass(lavaan::fitMeasures(theirs, "chisq")), tolerance = 1e-5)
  expect_equal(coef(metric)[["y~f.g2"]], lavaan::coef(theirs)[["y~f.g2"]], tolerance = 1e-4)
  expect_equal(anova(configural, metric)["metric", "Df diff"], 3)
  steps <- fedsem_sem(model, study, invariance = TRUE)
  expect_equal(rownames(anova(steps))[1:2], c("configural", "metric"))
  two <- anova(steps$configural, steps$scalar)
  expect_equal(rownames(two), c("steps$configural", "steps$scalar"))
  expect_equal(two[2, "Chisq diff"], sum(anova(steps)[2:3, "Chisq diff"]))
  expect_equal(rownames(anova(configural, steps$strict)), c("configural", "steps$strict"))
  expect_error(anova(configural, metric, method = "satorra.2000"), "only fits", class = "fedsem_error")
  expect_equal(fedsem_table(steps$metric, "standardized"), fedsem_table(metric, "standardized"), tolerance = 1e-5)
})

test_that("lavaan's fit of the released statistics is the study's own, for WLSMV", {
  items <- "f =~ q1 + q2 + q3 + q4"
  ordinal <- open(items, ordered = TRUE)
  ours <- fedsem_cfa(items, ordinal)
  theirs <- do.call("cfa", c(list(items, estimator = "WLSMV", ordered = paste0("q", 1:4)), fedsem_moments(ordinal)))
  expect_equal(coef(ours)[names(lavaan::coef(theirs))], unclass(lavaan::coef(theirs)), tolerance = 1e-4)
  expect_equal(vcov(ours)["f=~q2", "f=~q2"], lavaan::vcov(theirs)["f=~q2", "f=~q2"], tolerance = 1e-3)
  expect_equal(fitMeasures(ours, "chisq.scaled"), unclass(fitMeasures(theirs, "chisq.scaled")), tolerance = 1e-3)
})

test_that("a table says what was left out for protection", {
  fit <- fedsem_sem("y ~ q1", study, group = NULL)
  expect_null(as.data.frame(fit)$warnings)
  fit$warnings <- list(list(code = "protected", message = "3 rows were left out."))
  expect_equal(as.data.frame(fit)$warnings[1:2], c("3 rows were left out.", NA))
  expect_length(grep("3 rows were left out", capture.output(summary(fit, rsquare = TRUE))), 1)
})

test_that("a job may stand alone, and a refusal keeps its code", {
  alone <- suppressMessages(fedsem_sem("y ~ q1", hub))
  expect_equal(coef(fedsem_result(hub, alone$origin$job))[["y~q1"]], coef(lm(y ~ q1, pooled))[["q1"]], tolerance = 1e-6)
  expect_error(fedsem_sem("y ~ age", study), class = "fedsem_outside_study")
  expect_error(fedsem_sem(model, study, estimater = "ML"), "estimator", class = "fedsem_error")
  expect_equal(fedsem_close(study)$state, "ended")
})
