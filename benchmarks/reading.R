# Best time of data.table::fread on a file, with the given number of threads.
arguments <- commandArgs(trailingOnly = TRUE)
read <- function() {
  if (endsWith(arguments[1], ".gz")) {
    data.table::fread(cmd = paste("gzip -dc", shQuote(arguments[1])), nThread = as.integer(arguments[2]))
  } else {
    data.table::fread(arguments[1], nThread = as.integer(arguments[2]))
  }
}
seconds <- min(replicate(5, system.time(read())[["elapsed"]]))
cat(jsonlite::toJSON(list(seconds = seconds), auto_unbox = TRUE), "\n")
