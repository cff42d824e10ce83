# Writes the CSV files beside it. From this folder, with R and rpart installed:
#     python tables.py FOLDER && Rscript make.R "$GPUML_DATA" FOLDER
# Columns are named by their place in the file, counted from 0.
library(rpart)

write_case <- function(name, file, target, method, cp = -1, numbers_only = FALSE) {
  table <- read.csv(Filter(file.exists, file.path(commandArgs(TRUE), file))[1], FALSE, na.strings = "?", stringsAsFactors = TRUE)
  names(table) <- paste0("c", seq_along(table) - 1)
  if (numbers_only) table <- Filter(is.numeric, table)
  # rpart drops these rows itself, which would shift the folds.
  table <- table[!is.na(table[[target]]) & rowSums(!is.na(table)) > 1, ]
  folds <- (seq_len(nrow(table)) - 1) %% 5 + 1
  control <- rpart.control(
    minsplit = 20, minbucket = 7, cp = cp, maxcompete = 0, maxdepth = 4, xval = folds
  )
  fit <- rpart(reformulate(".", target), table, method = method, control = control)
  splits <- fit$frame[fit$frame$var != "<leaf>", ]
  owner <- rep(seq_len(nrow(splits)), splits$nsurrogate + 1)
  save <- function(part, values) write.csv(values, paste0(name, "-", part, ".csv"), row.names = FALSE, quote = FALSE)
  save("splits", data.frame(
    rows = splits$n[owner], primary = splits$var[owner], column = rownames(fit$splits), adj = fit$splits[, "adj"]
  ))
  save("pruning", setNames(data.frame(fit$cptable), c("cp", "splits", "error", "cv_error", "cv_spread")))
  save("importance", data.frame(column = names(fit$variable.importance), share = prop.table(fit$variable.importance)))
}

write_case("votes", "house-votes-84.data", "c0", "class")
write_case("doors", "automobile.data", "c5", "class")
write_case("price", "automobile.data", "c25", "anova", cp = 0)
write_case("price-numbers", "automobile.data", "c25", "anova", cp = 0, numbers_only = TRUE)
write_case("wine", "wine.data", "c13", "class")
write_case("diabetes", "diabetes.data", "c10", "anova", cp = 0)
write_case("diabetes-numbers", "complete.data", "c10", "anova", cp = 0, numbers_only = TRUE)
