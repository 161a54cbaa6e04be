# Writes mirt's abilities for the first people of irt.csv, with b1 and o1 free, to rescore.json. Run in this folder.
suppressMessages({library(mirt); library(jsonlite)})
data <- read.csv("irt.csv")
items <- data[grep("^[bo][0-9]", names(data))]
group <- factor(data$group)
settings <- list(verbose = FALSE, TOL = 1e-6, itemtype = "graded")
before <- do.call(mirt, c(list(items, 1), settings))

kept <- items[names(items) != "b2"]
equal <- c(setdiff(names(kept), c("b1", "o1")), "free_means", "free_var")
after <- do.call(multipleGroup, c(list(kept, 1, group = group, invariance = equal), settings))

# Everyone is scored under the normal prior of both groups together, and in its units.
moments <- sapply(coef(after, simplify = TRUE), function(own) c(own$means, own$cov))
shares <- as.vector(table(group)) / length(group)
centre <- sum(shares * moments[1, ])
variance <- sum(shares * (moments[2, ] + (moments[1, ] - centre)^2))
scores <- matrix(NA, nrow(kept), 2)
for (number in 1:2) {
  rows <- as.integer(group) == number
  scores[rows, ] <- fscores(extract.group(after, number), response.pattern = kept[rows, ], mean = centre, cov = variance)
}
first <- 1:100
write_json(list(
  before = fscores(before)[first, 1],
  after = (scores[first, 1] - centre) / sqrt(variance),
  after_se = scores[first, 2] / sqrt(variance)
), "rescore.json", digits = 5)
