# Times one instrumental EL fit by gmm::gel: Rscript gel.R DATA.csv FORMULA INSTRUMENTS
# Prints the seconds of a warm call, then the coefficients.
suppressMessages(library(gmm))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
model <- as.formula(arguments[2])
instruments <- as.formula(paste("~", arguments[3]))

fit <- function(rows) gel(model, instruments, type = "EL", data = rows)

invisible(fit(head(data, 200)))
seconds <- system.time(result <- fit(data))[["elapsed"]]
cat(sprintf("%.17g", c(seconds, coef(result))))
