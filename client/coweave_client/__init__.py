"""The Python SDK for a Coweave service."""
