"""Weighted gene co-expression networks (Langfelder and Horvath 2008)."""
