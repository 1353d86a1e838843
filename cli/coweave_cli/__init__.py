"""The `coweave` command."""
