# Writes r_matrices.csv, the answers of R and lme4 that test_matrices.py compares with.
# Run it in this folder: Rscript r_matrices.R
row <- 0:71
person <- row %/% 6
study <- data.frame(
  participant = factor(person + 1), session = factor(row %/% 3 %% 2 + 1), trial = row %% 3 + 1,
  post = row %/% 3 %% 2, drug = c("Ami", "Nal", "Pla")[person %% 3 + 1],
  genotype = factor(c("A1+", "A1-")[person %/% 3 %% 2 + 1], c("A1+", "A1-")),
  age = 20 + person^2 %% 17, stakes = ifelse(row^2 %% 7 < 2, 5, 1),
  cue = c("a", "b", "c")[(row + row %/% 4) %% 3 + 1], y = sin(row)
)
formulas <- c(
  "post + post:drug + (post | participant)", "post:drug", "drug * genotype * session",
  "0 + drug + genotype", "drug:genotype - 1", "0 + age + drug:age + genotype", "drug / genotype",
  "(drug + session) / age", "(post + drug + stakes)^2", "drug * genotype - drug",
  "age:post + age:drug", "genotype:drug + drug + genotype", "stakes * drug + (cue | participant)",
  "cue * session + (0 + cue | participant)", "poly(trial, 2) * drug", "poly(age, 3)",
  "I((trial + 1)^2) + I(-trial^2 / 2) + log(age)", "I(trial > 1 & stakes == 5) * post",
  "factor(stakes) + scale(trial) + offset(-2) + offset(sqrt(trial))",
  "I(!drug == 'Pla' & trial %% 2 == 0) + (post * stakes | participant)",
  "1 + (1 | participant) + (0 + trial | participant)"
)
describe <- function(text, kind, columns) data.frame(
  formula = text, kind = kind, name = colnames(columns),
  values = apply(columns, 2, function(x) paste(signif(x, 12), collapse = " "))
)
answers <- lapply(formulas, function(text) {
  whole <- as.formula(paste("y ~", text))
  fixed <- lme4::nobars(whole)
  offset <- rep(0, 72)
  for (index in attr(terms(fixed), "offset")) {
    offset <- offset + eval(attr(terms(fixed), "variables")[[index + 1]], study)
  }
  fixed <- as.formula(sub("offset(-2)", "1", deparse1(fixed), fixed = TRUE))
  found <- describe(text, "fixed", model.matrix(fixed, study))
  if (any(offset != 0)) found <- rbind(found, describe(text, "offset", cbind(offset)))
  if (!is.null(lme4::findbars(whole))) {
    terms <- lme4::mkReTrms(lme4::findbars(whole), study, reorder.terms = FALSE)
    for (bar in seq_along(terms$cnms)) {
      count <- length(terms$cnms[[bar]])
      columns <- t(rowsum(as.matrix(terms$Ztlist[[bar]]), rep(seq_len(count), 12)))
      colnames(columns) <- terms$cnms[[bar]]
      found <- rbind(found, describe(text, "random", columns))
    }
  }
  found
})
write.csv(do.call(rbind, answers), "r_matrices.csv", row.names = FALSE)
