# Modules from R's WGCNA for options that are named as Coweave names them.
cor <- WGCNA::cor

r_modules <- function(x, o) {
  type <- sub("_", " ", o$network_type)
  if (o$recipe == "blockwise") {
    return(unname(blockwiseModules(
      x, maxBlockSize = ncol(x) + 1, numericLabels = TRUE, power = o$power, networkType = type,
      corType = o$correlation, maxPOutliers = o$max_outlier_share, TOMType = o$tom_type,
      TOMDenom = o$tom_denominator, minModuleSize = o$min_module_size, deepSplit = o$deep_split,
      detectCutHeight = o$cut_height, pamStage = o$pam_stage, pamRespectsDendro = o$pam_respects_dendrogram,
      minCoreKME = o$min_core_kme, minKMEtoStay = o$min_kme, reassignThreshold = o$reassign_threshold,
      mergeCutHeight = o$merge_height
    )$colors))
  }
  measure <- if (o$correlation == "bicor") list(maxPOutliers = o$max_outlier_share) else list(method = o$correlation)
  a <- adjacency(x, type = type, power = o$power, corFnc = if (o$correlation == "bicor") "bicor" else "cor",
                 corOptions = c(list(use = "p"), measure))
  d <- 1 - TOMsimilarity(a, TOMDenom = o$tom_denominator, verbose = 0)
  labels <- cutreeDynamic(
    fastcluster::hclust(as.dist(d), "average"), distM = d, deepSplit = o$deep_split, cutHeight = o$cut_height,
    minClusterSize = o$min_module_size, pamStage = o$pam_stage, pamRespectsDendro = o$pam_respects_dendrogram,
    respectSmallClusters = o$respect_small_clusters, verbose = 0
  )
  merged <- mergeCloseModules(x, labels2colors(labels), cutHeight = o$merge_height, verbose = 0)$colors
  match(merged, c("grey", standardColors())) - 1
}
