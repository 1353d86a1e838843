"""The `differential` job kind: features and regions that differ with a phenotype."""
