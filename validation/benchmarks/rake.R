# Times raking by survey::calibrate: Rscript rake.R ROWS.bin COLUMNS TARGET WEIGHTS.bin
# The rows are doubles, column by column. Prints the seconds of a warm call, and writes the weights.
suppressMessages(library(survey))
arguments <- commandArgs(trailingOnly = TRUE)
width <- as.integer(arguments[2])
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
data <- as.data.frame(matrix(values, ncol = width))
margins <- reformulate(names(data))
means <- setNames(c(1, rep(as.numeric(arguments[3]), width)), c("(Intercept)", names(data)))

rake <- function(rows) {
  design <- svydesign(~1, weights = rep(1, nrow(rows)), data = rows)
  weights(calibrate(design, margins, nrow(rows) * means, calfun = "raking"))
}

invisible(rake(head(data, 1000)))
seconds <- system.time(result <- rake(data))[["elapsed"]]
writeBin(as.double(result), arguments[4])
cat(seconds)
