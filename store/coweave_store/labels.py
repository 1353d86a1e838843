"""Finding data sets and jobs by label."""

import hashlib
from collections.abc import Mapping

from sqlalchemy import ColumnElement, select

from coweave_store.models import Dataset, Job, Label


def index(record: Dataset | Job, labels: Mapping[str, str]) -> None:
    record.label_index.add_all(Label(sha256=_digest(f"{name}:{value}")) for name, value in labels.items())


def has_label(model: type[Dataset | Job], label: str) -> ColumnElement[bool]:
    """`label` is `name:value`."""
    owner = Label.job_id if model is Job else Label.dataset_id
    return model.id.in_(select(owner).where(Label.sha256 == _digest(label)))


def _digest(label: str) -> str:
    return hashlib.sha256(label.encode()).hexdigest()
