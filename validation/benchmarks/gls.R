# Times nlme::gls with a free covariance: Rscript gls.R ROWS.csv COEFFICIENTS.bin
# Prints the processor's seconds for the fit and its intervals, and writes the coefficients.
library(nlme)
arguments <- commandArgs(trailingOnly = TRUE)
data <- na.omit(read.csv(arguments[1]))
data$level <- factor(data$visit)
times <- system.time({
  fit <- gls(y ~ 0 + level + level:before + level:arm, data,
             corSymm(form = ~ visit | id), varIdent(form = ~ 1 | level),
             control = glsControl(apVar = FALSE))
  confint(fit)
})
writeBin(as.double(coef(fit)), arguments[2])
cat(times[["user.self"]] + times[["sys.self"]])
