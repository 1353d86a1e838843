# Mediation in both directions as a loop of lm and glm, on the files that mediation.py wrote.
data <- read.csv("data.csv")
rows <- as.matrix(read.csv("rows.csv", header = FALSE))
features <- grep("^g[0-9]", names(data), value = TRUE)
binary <- all(data$Y %in% 0:1)

weights_of <- function(d, source) {
  model <- reformulate(c("age", "sex"), source)
  a <- d[[source]]
  if (source == "Y" && binary) {
    p <- fitted(glm(model, binomial, d))
    marginal <- ifelse(a == 1, mean(a), 1 - mean(a))
    return(pmin(marginal / ifelse(a == 1, p, 1 - p), 10) / marginal)
  }
  fit <- lm(model, d)
  pmin(dnorm(a, mean(a), sd(a)) / dnorm(a, fitted(fit), sigma(fit)), 10)
}

indirect_effects <- function(d) {
  forward <- lm(g ~ E + age + sex, d, weights = forward_weight)
  reverse <- lm(g ~ Y + age + sex, d, weights = reverse_weight)
  on_y <- if (binary) glm(Y ~ E + g + age + sex, binomial, d) else lm(Y ~ E + g + age + sex, d)
  on_e <- lm(E ~ Y + g + age + sex, d)
  c(coef(forward)[["E"]] * coef(on_y)[["g"]], coef(reverse)[["Y"]] * coef(on_e)[["g"]])
}

resample <- function(drawn) {
  d <- data[drawn, ]
  d$forward_weight <- weights_of(d, "E")
  d$reverse_weight <- weights_of(d, "Y")
  sapply(features, function(feature) {
    d$g <- d[[feature]]
    indirect_effects(d)
  })
}

time <- system.time(bounds <- apply(apply(rows, 1, resample), 1, quantile, c(0.025, 0.975)))
found <- list(seconds = time[["elapsed"]], cpu = time[["user.self"]], intervals = matrix(bounds, nrow = 4))
cat(jsonlite::toJSON(found, auto_unbox = TRUE, digits = NA), "\n")
