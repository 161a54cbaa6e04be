# Simulates forest_data.csv, and writes to forest_importance.json what randomForest and iml find in it under 12 seeds.
# Run from this folder: Rscript forest_importance.R
suppressMessages({
  library(randomForest)
  library(iml)
})

set.seed(1)
# A power of two. Otherwise randomForest can round a class's weight, (size / n) * n / size, to just under 1, and that
# class then loses every tie in a leaf: at n = 400 this raised the training error with three classes from .10 to .11.
n <- 512
ability <- rnorm(n)
trait <- rnorm(n)
items <- sapply(1:8, function(j) rbinom(n, 1, plogis(1.5 * ability + (j - 4.5) / 4 + 2 * trait * (j <= 2))))
features <- data.frame(item = items, score = round(ability + rnorm(n, sd = 0.5), 1), random = rbinom(n, 1, 0.5))
value <- round(trait + 0.5 * ability + rnorm(n, sd = 0.5), 2)
targets <- data.frame(two = as.integer(value > 0), three = findInterval(value, c(-0.5, 0.5)), value = value)
write.csv(cbind(features, targets), "forest_data.csv", row.names = FALSE, quote = FALSE)

auc <- function(score, inside) {
  (mean(rank(score)[inside]) - (sum(inside) + 1) / 2) / sum(!inside)
}

one_run <- function(seed, y) {
  set.seed(seed)
  forest <- randomForest(features, y)
  classify <- is.factor(y)
  shuffles <- FeatureImp$new(
    Predictor$new(forest, data = features, y = y),
    loss = if (classify) "ce" else "mse", compare = "difference", n.repetitions = 10
  )
  accuracy <- if (classify) {
    c(forest$err.rate[500, "OOB"], mean(sapply(levels(y), function(k) auc(forest$votes[, k], y == k))))
  } else {
    c(forest$mse[500], forest$rsq[500])
  }
  rises <- shuffles$results$importance[match(names(features), shuffles$results$feature)]
  unname(c(accuracy, shuffles$original.error, rises))
}

# A run: out-of-bag error, AUC or R squared, training loss, and each feature's median rise in that loss.
runs <- lapply(
  list(two = factor(targets$two), three = factor(targets$three), value = targets$value),
  function(y) t(sapply(1:12, one_run, y = y))
)
jsonlite::write_json(runs, "forest_importance.json", digits = 6, pretty = TRUE)
