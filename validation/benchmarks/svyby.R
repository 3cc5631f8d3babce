# Times survey::svyby: Rscript svyby.R ROWS.csv IS_RAKED ERRORS.bin
# Prints the seconds for the domains' means and intervals, and writes their standard errors.
suppressMessages(library(survey))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], colClasses = c(sex = "factor", age = "factor"))
design <- svydesign(~psu, strata = ~stratum, weights = ~w, data = data)
if (as.logical(arguments[2])) {
  totals <- colSums(model.matrix(~ sex + age, data) * data$target)
  design <- calibrate(design, ~ sex + age, totals, calfun = "raking", epsilon = 1e-10)
}
seconds <- system.time(confint(fit <- svyby(~y, ~state, design, svymean)))[["elapsed"]]
writeBin(as.double(SE(fit)), arguments[3])
cat(seconds)
