# Time one R peer: Rscript peers.R TASK DATA.csv THREADS SHARE. Prints JSON.
# With SHARE below 1, only that share of the trees is grown, and the time is scaled up.
arguments <- commandArgs(trailingOnly = TRUE)
threads <- as.integer(arguments[3])
share <- as.numeric(arguments[4])
data <- read.csv(arguments[2])
items <- data[grep("^item", names(data), ignore.case = TRUE)]
group <- factor(data[[intersect(c("group", "gender"), names(data))]])
focal <- as.numeric(group == "focal")
studied <- unlist(head(as.list(data[startsWith(names(data), "studied")]), 1), use.names = FALSE)
set.seed(1)

published <- function(predictors) {
  predictors$random <- rbinom(nrow(predictors), 1, 0.5)
  forest <- randomForest::randomForest(predictors, group)
  iml::FeatureImp$new(iml::Predictor$new(forest, data = predictors, y = group, type = "class"), loss = "ce", n.repetitions = 10)
  forest$err.rate[500, "OOB"]
}

outcome_bart <- function() {
  data$a <<- focal
  chains <- function(formula, ...) bart2(formula, data, n.chains = threads, n.threads = threads, verbose = FALSE, ...)
  data$score <<- fitted(chains(a ~ ability + w1 + w2))
  chains(studied1 ~ a + ability + w1 + w2 + score, keepTrees = TRUE)
}
spread_rows <- function(count) data[seq(1, nrow(data), length.out = count), ]
bart_effects <- function(fit, rows) {
  predict(fit, transform(rows, a = 1), combineChains = FALSE) - predict(fit, transform(rows, a = 0), combineChains = FALSE)
}

tasks <- list(
  "R-mirt mhrm" = list("mirt", function() {
    loads <- paste0("F", 1:4, " = ", sapply(1:4, function(k) paste(seq(k, ncol(items), 4), collapse = ",")), collapse = "\n")
    model <- mirt(items, paste0(loads, "\nCOV = F1*F2*F3*F4"), method = "MHRM", verbose = FALSE, calcNull = FALSE)
    rowSums(coef(model, simplify = TRUE)$items[, 1:4])
  }),
  "R-mirt lrt" = list("mirt", function() {
    tied <- multipleGroup(items, 1, group, invariance = c("slopes", "intercepts", "free_means", "free_var"), verbose = FALSE)
    if (threads > 1) mirtCluster(threads)
    intercepts <- if (max(items) > 1) paste0("d", seq_len(max(items))) else "d"
    DIF(tied, c("a1", intercepts), scheme = "drop", items2test = seq_len(ceiling(share * ncol(items))), verbose = FALSE)$X2
  }),
  "ranger importance" = list("ranger", function() {
    ranger(x = items, y = group, num.trees = 500 * share, importance = "permutation", num.threads = threads, verbose = FALSE)$variable.importance
  }),
  "randomForest+iml importance" = list(c("randomForest", "iml"), function() published(items)),
  "mirt+randomForest+iml replicate" = list(c("mirt", "randomForest", "iml"), function() {
    scores <- fscores(mirt(items, 1, verbose = FALSE), method = "WLE")
    c(published(cbind(items, ability = scores[, 1])), published(items))
  }),
  "grf forest" = list("grf", function() {
    predictors <- data[c("w1", "w2", "ability")]
    expected <- function(y) predict(regression_forest(predictors, y, num.trees = 500 * share, ci.group.size = 1, num.threads = threads))$predictions
    forest <- causal_forest(predictors, studied, focal, expected(studied), expected(focal), num.trees = 2000 * share, num.threads = threads)
    mean(get_scores(forest))
  }),
  "dbarts fits" = list("dbarts", function() {
    fit <- outcome_bart()
    function() mean(bart_effects(fit, spread_rows(300))) # the effect is not part of the two fits, so it is not timed
  }),
  "dbarts draws" = list("dbarts", function() {
    fit <- outcome_bart()
    function() sapply(-2:2, function(level) t(apply(bart_effects(fit, transform(spread_rows(300), ability = level)), 1:2, mean)))
  })
)

task <- tasks[[arguments[1]]]
for (name in task[[1]]) suppressMessages(library(name, character.only = TRUE))
seconds <- system.time(values <- suppressWarnings(suppressMessages(task[[2]]())))[["elapsed"]]
if (is.function(values)) values <- values()
cat("\n", jsonlite::toJSON(list(seconds = jsonlite::unbox(seconds / share), values = unname(values)), digits = 8), "\n")
