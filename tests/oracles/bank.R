# Fixed-parameter calibration of irt.csv by mirt, written to bank.json. Run in this folder.
suppressMessages({library(mirt); library(jsonlite)})
data <- read.csv("irt.csv")[c(paste0("b", 1:6), paste0("g", 1:3), paste0("o", 1:6))]
known <- c("b1", "b2", "b3", "b4", "g1", "g2", "g3", "o1", "o2", "o3")

calibrate <- function(ordered) {
  types <- c(rep("2PL", 6), rep("3PL", 3), rep(ordered, 6))
  fit <- function(...) mirt(data, 1, types, ..., verbose = FALSE, technical = list(NCYCLES = 20000))
  # A bank on a scale of its own, on which these people are far from standard.
  table <- fit(pars = "values")
  table$value[table$name == "g" & table$item %in% c("g1", "g2", "g3")] <- 0.2
  table$est[table$name == "g"] <- FALSE
  table <- mod2values(fit(pars = table, TOL = 1e-3))
  table$value[table$name == "a1"] <- 1.25 * table$value[table$name == "a1"]
  steps <- if (ordered == "gpcm") c(d1 = 1, d2 = 2, d3 = 3) else c(d1 = 1, d2 = 1, d3 = 1)
  for (item in names(data)) for (name in c("d", names(steps))) {
    row <- table$item == item & table$name == name
    slope <- table$value[table$item == item & table$name == "a1"]
    table$value[row] <- table$value[row] - 0.5 * slope * c(d = 1, steps)[[name]]
  }
  table$est[table$item %in% known] <- FALSE
  table$est[table$item == "GROUP"] <- TRUE
  model <- fit(pars = table, TOL = 1e-7)
  found <- coef(model, simplify = TRUE, IRTpars = TRUE)
  list(
    items = cbind(item = names(data), as.data.frame(found$items)), known = known,
    mean = found$means[[1]], variance = found$cov[[1]], log_likelihood = extract.mirt(model, "logLik")
  )
}
values <- list(version = as.character(packageVersion("mirt")), graded = calibrate("graded"), gpcm = calibrate("gpcm"))
write_json(values, "bank.json", digits = 10, auto_unbox = TRUE)
