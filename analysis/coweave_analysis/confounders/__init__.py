"""The `confounders` job kind: which sample variables move the features."""
