"""One attempt at a task: fetch the inputs, watch a child compute, store its files, and commit."""

import logging
import threading
import time
from dataclasses import asdict
from pathlib import Path

from sqlalchemy.orm import Session

from coweave_store import tasks
from coweave_store.layout import RAW
from coweave_store.models import Dataset, Job, new_id
from coweave_store.store import Store
from coweave_worker.children import Child
from coweave_worker.orders import Failure, JobOrder, Order, Progress, ReadOrder, Saved, Success

_MAIN = "main"
#: How often an attempt saves its progress and looks whether it was cancelled.
_WATCH_SECONDS = 0.4

log = logging.getLogger(__name__)


class Attempt:
    def __init__(self, store: Store, claim: tasks.Claim, stopping: threading.Event) -> None:
        self._store = store
        self._claim = claim
        self._stopping = stopping
        self._unsaved: list[Progress] = []

    def run(self, *, background: bool) -> None:
        try:
            self._try(background)
        except Exception:
            log.exception("%s: the attempt was lost", self._claim.id)
            # If the database is what failed, this fails too, and the lease runs out instead.
            with self._store.database.write() as session:
                tasks.abandon(session, self._claim, self._store.settings.max_attempts)

    def _try(self, background: bool) -> None:
        outcome = None
        with self._store.scratch("task") as scratch:
            out = Path(scratch, "out")
            if order := self._fetch(Path(scratch, "in"), out / _MAIN):
                with Child(order, background=background) as child:
                    outcome = self._watch(child)
            if isinstance(outcome, Success):
                self._store.objects.upload(out, self._claim.location)
            self._commit(outcome)

    def _fetch(self, folder: Path, main: Path) -> Order | None:
        with self._store.database.read() as session:
            if not (task := tasks.held(session, self._claim)):
                return None
            subject = tasks.subject_of(session, task.id)
            locations = {entry.input_id: entry.location for entry in task.inputs}
        for input_id, location in locations.items():
            self._store.objects.download(location, folder / input_id)
        inputs = {input_id: folder / input_id for input_id in locations}
        if isinstance(subject, Job):
            return JobOrder(subject.spec, inputs, self._store.settings.memory_limit, main)
        self._store.objects.download(subject.upload_location, folder)
        options = dict(subject.options)
        samples = inputs.get(options.pop("samples", ""))
        return ReadOrder(folder / RAW, subject.kind, subject.filename, options, samples, main)

    def _watch(self, child: Child) -> Success | Failure | None:
        """The child's outcome, or None once the worker is stopping or the task is no longer ours."""
        while not self._stopping.is_set():
            deadline = time.monotonic() + _WATCH_SECONDS
            while message := child.receive(max(0.0, deadline - time.monotonic())):
                if not isinstance(message, Progress):
                    return message
                self._unsaved.append(message)
            with self._store.database.write() if self._unsaved else self._store.database.read() as session:
                if not tasks.held(session, self._claim):
                    break
                self._save_progress(session)
        return None

    def _save_progress(self, session: Session) -> None:
        while self._unsaved:
            report = self._unsaved.pop(0)
            job = session.get_one(Job, self._claim.id)
            job.move("running", report.stage, max(job.progress, round(report.fraction, 4)))

    def _commit(self, outcome: Success | Failure | None) -> None:
        with self._store.database.write() as session:
            if outcome is None:
                tasks.put_back(session, self._claim)
                return
            if not (subject := tasks.finish(session, self._claim)):
                return
            self._save_progress(session)
            if isinstance(outcome, Failure):
                subject.fail(asdict(outcome))
            else:
                self._complete(session, subject, outcome)
        log.info("%s: %s", subject.id, subject.status)

    def _complete(self, session: Session, subject: Dataset | Job, outcome: Success) -> None:
        others = {key: self._register(session, subject, saved) for key, saved in outcome.others.items()}
        subject.location = f"{self._claim.location}/{_MAIN}"
        subject.stored_bytes = outcome.stored_bytes
        if isinstance(subject, Job):
            subject.result = outcome.result | {"summary": outcome.result["summary"] | others}
            subject.provenance = subject.provenance | outcome.provenance
            subject.modules_sha256 = outcome.main.sha256 if outcome.main else None
            subject.move("succeeded", progress=1.0)
        elif outcome.main:
            subject.status = "ready"
            subject.description = outcome.main.description | {"companions": others}

    def _register(self, session: Session, source: Dataset | Job, saved: Saved) -> str:
        dataset = Dataset(
            id=new_id(Dataset.id_prefix),
            project_id=source.project_id,
            status="ready",
            kind=saved.description["kind"],
            size_bytes=saved.size_bytes,
            stored_bytes=saved.size_bytes,
            sha256=saved.sha256,
            source=self._claim.id,
            description=saved.description,
            location=f"{self._claim.location}/{saved.folder_name}",
        )
        session.add(dataset)
        return dataset.id
