"""The Celery worker: claim, compute in a subprocess, commit."""
