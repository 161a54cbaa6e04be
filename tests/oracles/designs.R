# Standard errors of one item's Mantel-Haenszel log odds ratio under each sampling design, from R's survey.
# Simulates designs.csv and writes designs.json. Run from this folder.
library(survey)
set.seed(1)
people <- 640
school <- rep(1:32, each = 20)
data <- data.frame(
  stratum = (school + 1) %/% 2, school = school, region = findInterval(school, c(1, 4, 11, 18, 32)),
  w = round(runif(people, 0.5, 2) * runif(32, 50, 150)[school], 1), g = sample(c("focal", "reference"), people, TRUE)
)
ability <- rnorm(people) + 0.5 * rnorm(32)[school]
for (j in 1:5) {
  taught <- 0.7 * rnorm(32)[school] * (data$g == "focal")
  data[[paste0("q", j)]] <- as.integer(rlogis(people) < ability + taught + (j - 3) / 3)
}
write.csv(data, "designs.csv", row.names = FALSE, quote = FALSE)

total <- rowSums(data[paste0("q", 1:5)])
cells <- expand.grid(right = 0:1, focal = 0:1, total = 1:4)
names <- with(cells, paste0("n", total, focal, right))
for (k in seq_along(names)) {
  data[[names[k]]] <- as.numeric(total == cells$total[k] & (data$g == "focal") == cells$focal[k] & data$q1 == cells$right[k])
}
side <- function(terms) paste(gsub("k", "%1$d", terms) |> sprintf(1:4), collapse = "+")
size <- "/(nk00+nk01+nk10+nk11)"
log_odds <- str2lang(sprintf("log((%s)/(%s))", side(paste0("nk11*nk00", size)), side(paste0("nk10*nk01", size))))
linearised <- function(design) as.numeric(SE(svycontrast(svytotal(reformulate(names), design), log_odds)))
replicated <- function(factors, ...) {
  design <- svrepdesign(data = data, weights = ~w, repweights = factors[school, ] * data$w, combined.weights = TRUE, mse = TRUE, ...)
  se <- SE(withReplicates(design, function(w, data) eval(log_odds, as.list(colSums(w * data[names])))))
  list(se = as.numeric(se), factors = factors)
}
factors_of <- function(design, ...) weights(as.svrepdesign(design, ...), "replication")[!duplicated(school), ]

options(survey.lonely.psu = "adjust")
paired <- svydesign(~school, strata = ~stratum, weights = ~w, data = data)
clustered <- svydesign(~school, weights = ~w, data = data)
signs <- 2 * hadamard(35)[2:34, ] - 1
paired_factors <- 1 + outer(1:32, 1:16, function(school, zone) ((school + 1) %/% 2 == zone) * (2 * (school %% 2) - 1))
results <- list(
  brr = replicated(factors_of(paired, type = "BRR"), type = "BRR"),
  fay = replicated(factors_of(paired, type = "Fay", fay.rho = 0.3), type = "Fay", rho = 0.3),
  jk1 = replicated(factors_of(clustered, type = "JK1"), type = "JK1", scale = 31 / 32),
  jk2 = suppressWarnings(replicated(paired_factors, type = "JK2")),
  sdr = replicated(1 + 2^-1.5 * (signs[1:32, ] - signs[2:33, ]), type = "successive-difference"),
  bootstrap = replicated(factors_of(clustered, type = "subbootstrap", replicates = 40), type = "bootstrap"),
  jkn = replicated(factors_of(paired, type = "JKn"), type = "JKn", scale = 1, rscales = rep(0.5, 32)),
  pairs = linearised(paired),
  regions = linearised(svydesign(~school, strata = ~region, weights = ~w, data = data)),
  people_in_regions = linearised(svydesign(~1, strata = ~region, weights = ~w, data = data)),
  subsample = linearised(subset(paired, school != 5)),
  regions_df = degf(svydesign(~school, strata = ~region, weights = ~w, data = data))
)
jsonlite::write_json(results, "designs.json", auto_unbox = TRUE, digits = 10)
