"""The Python SDK for a Coweave service."""

from coweave_client.client import Client
from coweave_client.errors import ApiError, CoweaveError, Failed, Unreachable
from coweave_client.resources import Dataset, Job

__all__ = ["ApiError", "Client", "CoweaveError", "Dataset", "Failed", "Job", "Unreachable"]
