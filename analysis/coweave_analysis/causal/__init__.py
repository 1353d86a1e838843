"""The `causal_wgcna` job kind: which features of a module are linked to a phenotype, and which way."""
