# Simulates irt.csv, and writes what mirt, survey and MASS compute on it to irt.json. Run in this folder.
suppressMessages({library(mirt); library(survey); library(MASS); library(jsonlite)})
set.seed(11)
n <- 1200
school <- rep(1:60, each = 20)
group <- rbinom(n, 1, 0.45)
x <- round(rnorm(n), 2)
theta <- 0.4 * x - 0.4 * group + 0.3 * rnorm(60)[school] + rnorm(n, sd = 0.9)
second <- 0.5 * theta + rnorm(n, sd = 0.85)
binary <- function(ability, count, floor = 0) {
  sapply(seq_len(count), function(j) rbinom(n, 1, floor + (1 - floor) * plogis(runif(1, 1, 2) * (ability - runif(1, -1, 1)))))
}
ordered <- sapply(1:6, function(j) findInterval(runif(1, 1, 2) * theta + 0.5 * group * (j == 1) + rlogis(n), c(-1.5, 0, 1.5)))
data <- data.frame(b = binary(theta, 8), s = binary(second, 5), g = binary(theta, 10, 0.2), o = ordered)
names(data) <- sub(".", "", names(data), fixed = TRUE)
data <- cbind(data, x, group, school, weight = round(exp(rnorm(n, sd = 0.4)), 3))
write.csv(data, "irt.csv", row.names = FALSE, quote = FALSE)

items <- function(stems) data[grep(paste0("^[", stems, "][0-9]"), names(data))]
fit <- function(...) mirt(..., verbose = FALSE, TOL = 1e-7, technical = list(NCYCLES = 20000))
described <- function(model) list(log_likelihood = extract.mirt(model, "logLik"), items = as.data.frame(coef(model, simplify = TRUE)$items))
indices <- function(model, type) as.list(M2(model, type = type)[c("M2", "df", "RMSEA", "CFI", "TLI")])
values <- list(versions = sapply(c("mirt", "survey", "MASS"), function(name) as.character(packageVersion(name))))

two <- fit(items("b"), 1, "2PL", SE = TRUE)
values$two_pl <- c(described(two), list(fit = indices(two, "M2*"), slope_se = sapply(coef(two, printSE = TRUE)[1:8], function(own) own["SE", "a1"])))
rasch <- fit(items("b"), 1, "Rasch", quadpts = 121)
values$rasch <- c(described(rasch), list(variance = coef(rasch, simplify = TRUE)$cov[1]))
values$three_pl <- described(fit(items("g"), "F = 1-10\nPRIOR = (1-10, g, norm, -1.4, 1)", "3PL"))
credit <- fit(items("o"), 1, "gpcm")
values$gpcm <- c(described(credit), list(fit = indices(credit, "C2")))
mixed <- fit(items("bo"), 1, rep(c("2PL", "graded"), c(8, 6)))
values$mixed <- c(described(mixed), list(scores = as.data.frame(sapply(c("EAP", "MAP", "WLE"), function(how) fscores(mixed, method = how)[1:40]))))
regression <- fit(items("b"), 1, "2PL", covdata = data, formula = ~ x + group)
values$regression <- c(described(regression), list(weights = coef(regression)$lr.betas[-1]))
factors <- fit(items("bs"), "A = 1-9\nB = 9-13\nCOV = A*B", "2PL", quadpts = 41)
values$factors <- c(described(factors), list(correlation = coef(factors, simplify = TRUE)$cov[1, 2], fit = indices(factors, "M2*")))

tied <- multipleGroup(items("o"), 1, factor(group), itemtype = "graded", invariance = c("slopes", "intercepts", "free_means", "free_var"), verbose = FALSE, TOL = 1e-7, technical = list(NCYCLES = 20000))
values$ordered_lrt <- sapply(1:6, function(j) {
  untied <- multipleGroup(items("o"), 1, factor(group), itemtype = "graded", invariance = c(names(items("o"))[-j], "free_means", "free_var"), verbose = FALSE, TOL = 1e-6, technical = list(NCYCLES = 20000))
  2 * (extract.mirt(untied, "logLik") - extract.mirt(tied, "logLik"))
})

data$total <- rowSums(items("b"))
for (design in c("weights", "clusters")) {
  sample <- svydesign(ids = if (design == "clusters") ~school else ~1, weights = ~weight, data = data)
  values$survey[[design]] <- as.data.frame(t(sapply(1:8, function(j) {
    table <- coef(summary(svyglm(as.formula(paste0("b", j, " ~ total * group")), sample, family = quasibinomial(), epsilon = 1e-12)))
    c(group = table[3, 1], group_se = table[3, 2], interaction = table[4, 1], interaction_se = table[4, 2])
  })))
}
data$total <- rowSums(items("o"))
values$proportional_odds <- sapply(1:6, function(j) {
  data$y <- factor(data[[paste0("o", j)]])
  deviance(polr(y ~ total, data, control = list(reltol = 1e-12))) - deviance(polr(y ~ total * group, data, control = list(reltol = 1e-12)))
})
write_json(values, "irt.json", digits = 6, auto_unbox = TRUE, dataframe = "columns")
