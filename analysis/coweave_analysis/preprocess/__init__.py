"""The `preprocess` job kind: steps that make new data sets from others."""
