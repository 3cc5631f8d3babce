# Times survey::calibrate and svymean: Rscript rake.R ROWS.bin COLUMNS TARGET WEIGHTS.bin
# The rows are doubles, column by column, and an outcome follows the margins' columns. Writes the
# weights. Prints the seconds of a warm raking and of the outcome's interval, and then its ends.
suppressMessages(library(survey))
arguments <- commandArgs(trailingOnly = TRUE)
width <- as.integer(arguments[2])
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- as.data.frame(matrix(values, ncol = width + 1))
columns <- head(names(data), width)
names(data)[width + 1] <- "y"
means <- setNames(c(1, rep(as.numeric(arguments[3]), width)), c("(Intercept)", columns))

rake <- function(rows) {
  design <- svydesign(~1, weights = rep(1, nrow(rows)), data = rows)
  calibrate(design, reformulate(columns), nrow(rows) * means, calfun = "raking")
}
interval <- function(design) confint(svymean(~y, design))

invisible(interval(rake(head(data, 1000))))
raking <- system.time(design <- rake(data))[["elapsed"]]
estimating <- system.time(ends <- interval(design))[["elapsed"]]
writeBin(as.double(weights(design)), arguments[4])
cat(format(c(raking, estimating, ends), digits = 15))
