# limma's moderated t test on the files that moderated.py wrote; the best of three runs.
suppressMessages(library(limma))
design <- as.matrix(read.csv("design.csv", header = FALSE))
y <- matrix(readBin("values.bin", "double", file.size("values.bin") / 8), ncol = nrow(design))
test <- function() {
  fit <- eBayes(lmFit(y, design))
  list(t = fit$t[, 2], fdr = p.adjust(fit$p.value[, 2], "BH"))
}
seconds <- min(replicate(3, system.time(test())[["elapsed"]]))
cat(jsonlite::toJSON(list(seconds = seconds, t = test()$t), auto_unbox = TRUE, digits = NA), "\n")
