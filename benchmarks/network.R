# Rscript network.R MATRIX.csv THREADS: the soft threshold over 20 powers, then modules at power 6 in one block.
suppressMessages(library(WGCNA))
arguments <- commandArgs(trailingOnly = TRUE)
threads <- as.integer(arguments[2])
if (threads > 1) invisible(enableWGCNAThreads(threads))
x <- t(as.matrix(data.table::fread(arguments[1]), rownames = 1))
seconds <- system.time({
  fits <- pickSoftThreshold(x, powerVector = 1:20)
  network <- blockwiseModules(
    x, power = 6, maxBlockSize = ncol(x) + 1, TOMType = "unsigned", minModuleSize = 30, reassignThreshold = 0,
    mergeCutHeight = 0.25, pamRespectsDendro = FALSE, numericLabels = TRUE, nThreads = threads
  )
})[["elapsed"]]
write.csv(data.frame(feature = colnames(x), module = network$colors), "r_modules.csv", row.names = FALSE)
cat("\n", jsonlite::toJSON(list(seconds = seconds), auto_unbox = TRUE), "\n")
