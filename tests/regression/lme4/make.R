# Simulates the tables in this folder, and stores what lme4 and lmerTest make of them.
# Run it in this folder: Rscript make.R
suppressPackageStartupMessages(library(lmerTest))
set.seed(1)
half <- c(-0.5, 0.5)

# As in the castle study: 62 people have both drugs, in either order, so that within a person
# ORDER is DRUG or its negative.
crossover <- function(...) {
  cells <- expand.grid(..., DRUG = half, PART = 1:62)
  cells$ORDER <- cells$DRUG * ifelse(cells$PART %% 2 == 0, 1, -1)
  cells
}

simulate_table <- function(name, cells, formula, family, trials = 1, spread = 0.5) {
  right <- as.formula(sub(".*~", "~", formula))
  fixed <- model.matrix(nobars(right), cells)
  location <- drop(fixed %*% rnorm(ncol(fixed), 0.2, 0.3))
  for (bar in findbars(right)) {
    random <- model.matrix(as.formula(call("~", bar[[2]])), cells)
    root <- chol(0.7 * diag(ncol(random)) + 0.3)
    effects <- spread * matrix(rnorm(max(cells$PART) * ncol(random)), ncol = ncol(random)) %*% root
    location <- location + rowSums(random * effects[cells$PART, , drop = FALSE])
  }
  if (family == "gaussian") {
    cells$y <- round(location + rnorm(nrow(cells), 0, 0.4), 3)
  } else {
    if (family == "binomial") cells$n <- 1 + rpois(nrow(cells), trials)
    cells$y <- rbinom(nrow(cells), if (family == "binomial") cells$n else 1, plogis(location))
  }
  cells <- cells[-sample(nrow(cells), 3), ]  # Unbalanced, as when a cell is empty.
  write.csv(cells, paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
  cells
}

answers <- list()
fit <- function(name, cells, right, family, method = "ml", contrasts = list()) {
  left <- if (family == "binomial") "cbind(y, n - y)" else "y"
  formula <- as.formula(paste(left, "~", right))
  search <- list(maxfun = 1e6, rhoend = 1e-7)
  mixed <- length(findbars(formula)) > 0
  model <- if (!mixed) {
    if (family == "gaussian") lm(formula, cells) else glm(formula, binomial, cells)
  } else if (family == "gaussian") {
    lmer(formula, cells, REML = method == "reml", control = lmerControl(
      optimizer = "bobyqa", optCtrl = search, check.nobs.vs.nRE = "ignore"
    ))
  } else {
    glmer(formula, cells, binomial, control = glmerControl(
      optimizer = "bobyqa", optCtrl = search, tolPwrss = 1e-11, check.nobs.vs.nRE = "ignore"
    ))
  }
  table <- coef(summary(model))
  answer <- list(
    table = name, family = family, method = method,
    formula = paste(if (family == "binomial") "y | trials(n)" else "y", "~", right),
    terms = rownames(table), estimate = table[, 1], sd = table[, 2], p_value = table[, ncol(table)],
    log_likelihood = as.numeric(logLik(model))
  )
  if (family == "gaussian") answer$sigma <- sigma(model)
  if (mixed) {
    answer$singular <- isSingular(model)
    answer$sds <- I(attr(VarCorr(model)$PART, "stddev"))
    correlation <- attr(VarCorr(model)$PART, "correlation")
    answer$correlations <- I(correlation[upper.tri(correlation)])
    answer$first_effects <- I(unlist(ranef(model)$PART[1, ]))
    if (family == "gaussian") {
      answer$df <- table[, "df"]
      answer$contrasts <- lapply(contrasts, function(weights) {
        test <- contest(model, weights)
        list(weights = weights, F = test$`F value`, df = test$DenDF, p_value = test$`Pr(>F)`)
      })
    }
  }
  answers[[paste(c(name, method, if (!mixed) "fixed"), collapse = "-")]] <<- answer
  jsonlite::write_json(answers, "answers.json", auto_unbox = TRUE, digits = I(8))
}

case <- function(name, cells, right, family, ...) {
  cells <- simulate_table(name, cells, paste("~", right), family, ...)
  fit(name, cells, right, family)
  invisible(cells)
}

plain <- expand.grid(trial = 1:16, PART = 1:30)
plain$x <- round(rnorm(nrow(plain), 1), 2)
plain$arm <- c("a", "b", "c")[plain$PART %% 3 + 1]
plain$half <- ifelse(plain$trial > 8, "late", "early")
plain$trial <- NULL
right <- "x * arm + half + (x + half | PART)"
cells <- simulate_table("gaussian", plain, paste("~", right), "gaussian")
for (method in c("ml", "reml")) {
  unit <- diag(7)
  fit("gaussian", cells, right, "gaussian", method, list(
    unit[2, , drop = FALSE] + unit[6, ], unit[3, , drop = FALSE] - unit[4, ], unit[c(2, 3, 5), ]
  ))
}
fit("gaussian", cells, "x * arm + half", "gaussian")
cells <- case("binary", plain[rep(seq_len(nrow(plain)), 3), ], right, "bernoulli", spread = 0.8)
fit("binary", cells, "x * arm + half", "bernoulli")

case("castle-c", crossover(NOM = half), "NOM*DRUG*ORDER + (NOM+DRUG+ORDER | PART)", "gaussian")
case("castle-j", crossover(NOM = half, INFO = half),
     "NOM*INFO*DRUG*ORDER + (NOM*INFO*DRUG+ORDER | PART)", "gaussian")
case("castle-k", crossover(INFO = half), "INFO*DRUG*ORDER + (INFO+DRUG+ORDER | PART)", "gaussian")
case("castle-l", transform(crossover(), GROUP = ifelse(PART > 31, 0.5, -0.5), ORDER = NULL),
     "DRUG*GROUP + (DRUG | PART)", "gaussian")
case("castle-e", crossover(N = half, I = half), "N*I + (N*I | PART)", "binomial", trials = 9)
case("castle-a", crossover(C = half, U = half),
     "C*U*DRUG*ORDER + (C+U+DRUG+ORDER | PART)", "binomial", trials = 14)
single <- crossover(C = half, P = 1:10)
single$P <- round(runif(nrow(single), -0.3, 0.3), 2)
case("castle-b", single, "C*P*DRUG*ORDER + (C+P+DRUG+ORDER | PART)", "bernoulli")
case("castle-d", crossover(N = half, I = half),
     "N*I*DRUG*ORDER + (N*I*DRUG+ORDER | PART)", "binomial", trials = 9)
case("castle-g", crossover(N = half, I = half, NOM = half),
     "(I*NOM*DRUG+N)*ORDER + (I*NOM*DRUG+N+ORDER | PART)", "binomial", trials = 9)
