# The peers of benchmarks/preprocessing.py. Arguments: the number of samples, and of repeats.
suppressMessages({library(sva); library(limma); library(edgeR); library(jsonlite)})
arguments <- as.integer(commandArgs(TRUE))
read_matrix <- function(name) {
  y <- matrix(readBin(name, "double", file.size(name) / 8), ncol = arguments[1])
  y[is.nan(y)] <- NA
  y
}
best <- function(work) min(replicate(arguments[2], system.time(capture.output(suppressMessages(x <- work())))[["elapsed"]]))

s <- read.csv("samples.csv", stringsAsFactors = TRUE)
design <- model.matrix(~ group + age, s)
seconds <- list()
for (name in c("complete", "gaps")) {
  y <- read_matrix(name)
  seconds[[paste("ComBat", name)]] <- best(function() ComBat(y, s$batch))
  seconds[[paste("ComBat with covariates", name)]] <- best(function() ComBat(y, s$batch, design))
  seconds[[paste("moderated test", name)]] <- best(function() topTable(eBayes(lmFit(y, design)), 2, Inf))
  seconds[[paste("regress out", name)]] <- best(function() removeBatchEffect(y, s$batch, design = design))
  seconds[[paste("quantiles", name)]] <- best(function() normalizeQuantiles(y))
}
counts <- read_matrix("counts")
seconds[["TMM log-CPM"]] <- best(function() cpm(calcNormFactors(DGEList(counts)), log = TRUE))
cat(toJSON(seconds, auto_unbox = TRUE), "\n")
