# Writes mirt's four invariance models of irt.csv to invariance.json. Run in this folder.
# The binary items are of two factors, so that the models misfit and RMSEA and CFI are not at their bounds.
suppressMessages({library(mirt); library(jsonlite)})
data <- read.csv("irt.csv")
models <- function(items, group, free, type) {
  fit <- function(invariance) multipleGroup(items, 1, factor(group), invariance = invariance, verbose = FALSE, TOL = 1e-5)
  fits <- list(
    configural = fit(""),
    metric = fit(c("slopes", "free_var")),
    scalar = fit(c("slopes", "intercepts", "free_means", "free_var")),
    partial = fit(c(setdiff(names(items), free), "free_means", "free_var"))
  )
  lapply(fits, function(model) c(
    lapply(c(log_likelihood = "logLik", parameters = "nest", aic = "AIC", bic = "BIC"), function(name) extract.mirt(model, name)),
    as.list(M2(model, type = type)[c("M2", "df", "RMSEA", "CFI", "TLI")])
  ))
}
values <- list(
  version = as.character(packageVersion("mirt")),
  binary = models(data[c(paste0("b", 1:5), paste0("s", 1:4))], data$school %% 3, c("b1", "b2"), "M2*"),
  ordered = models(data[paste0("o", 1:6)], data$group, "o1", "C2")
)
write_json(values, "invariance.json", digits = 6, auto_unbox = TRUE)
