"""One attempt at a task: fetch the inputs, watch a child compute, store its files, and commit."""

import logging
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from sqlalchemy.orm import Session

from coweave_store import scheduling, tasks
from coweave_store.layout import RAW
from coweave_store.models import Dataset, Job, Task, new_id
from coweave_store.outages import StorageUnavailableError, is_full, part_that_is_out
from coweave_worker.children import Child
from coweave_worker.lending import Lender
from coweave_worker.orders import (
    DISK_FULL,
    STORE_UNAVAILABLE,
    Failure,
    JobOrder,
    Order,
    Progress,
    ReadOrder,
    Saved,
    Success,
    outgrown,
    size_of,
)
from coweave_worker.saving import Saver
from coweave_worker.work import Dropped, Host, Outgrown, Verdict, Work

_MAIN = "main"
_SAVE_SECONDS = 0.4
#: Within a stage, less progress than this makes no event.
_LEAST_PROGRESS = 0.002
#: With less than this free, a disk is as good as full.
LEAST_DISK_BYTES = 4 * 2**20

log = logging.getLogger(__name__)


class Attempt(Work):
    def __init__(self, host: Host, claim: tasks.Claim, task: Task) -> None:
        super().__init__(host, task.lane, task.memory_bytes)
        self.claim = claim
        self._unsaved: list[Progress] = []
        self._latest = Progress("", 0.0)
        self._scratch_bytes = 0
        self._saving = False
        self._first_input = ""

    def run(self) -> None:
        try:
            outcome = self._try()
            if outcome == DISK_FULL and self._was_crowded_off_the_disk():
                self._abandon(DISK_FULL)
            elif status := self._commit(lambda session: self._record(session, outcome)):
                log.info("%s: %s", self.claim.id, status)
        except Exception as error:
            if self.verdict == Dropped():
                self._commit(lambda session: tasks.put_back(session, self.claim))
                return
            log.exception("%s: the attempt was lost", self.claim.id)
            # If the database is what failed, this fails too, and the lease runs out instead.
            self._abandon(STORE_UNAVAILABLE if isinstance(error, StorageUnavailableError) else None)

    def _try(self) -> Success | Verdict:
        try:
            with self._store.scratch("task") as scratch:
                try:
                    return self._carry_out(Path(scratch))
                finally:
                    self._scratch_bytes = size_of(Path(scratch))
        except Exception as error:
            if not is_full(error):
                raise
            log.error("%s: a disk is full", self.claim.id, exc_info=error)
            # The database may be on that disk, and need the room to record the failure.
            with suppress(Exception):
                self._store.objects.delete(self.claim.location)
            return DISK_FULL

    def _carry_out(self, scratch: Path) -> Success | Verdict:
        if not (order := self._transfer(lambda: self._fetch(scratch))):
            return Dropped()
        with self._computing(order) as child:
            outcome = self._watch(child, Lender(self._host, self.claim))
        if isinstance(outcome, Success):
            shutil.rmtree(scratch / "in", ignore_errors=True)
            self._saving = True
            saver = Saver(self._store.objects, self._first_input, self._store.settings.outage_seconds / 10)
            self._transfer(lambda: saver.save(scratch / "out", self.claim.location))
        return outcome

    def _fetch(self, scratch: Path) -> Order | None:
        folder, main, settings = scratch / "in", scratch / "out" / _MAIN, self._store.settings
        with self._store.database.read() as session:
            task = session.get(Task, self.claim.id)
            if not task or task.token != self.claim.token:
                return None
            subject = tasks.subject_of(session, task.id)
            locations = {entry.input_id: entry.location for entry in task.inputs}
            memory_limit = scheduling.job_memory_limit(session, settings)
        self._first_input = (
            subject.upload_location if isinstance(subject, Dataset) else min(locations.values())
        )
        for input_id, location in locations.items():
            self._store.objects.download(location, folder / input_id)
        inputs = {input_id: folder / input_id for input_id in locations}
        if isinstance(subject, Job):
            shards = scratch / "shards" if settings.is_facility else None
            return JobOrder(subject.spec, inputs, memory_limit, main, shards)
        self._store.objects.download(subject.upload_location, folder)
        if (folder / RAW).stat().st_size != subject.size_bytes:
            raise FileNotFoundError(f"A piece of {subject.upload_location} is missing")
        options = dict(subject.options)
        samples = inputs.get(options.pop("samples", ""))
        return ReadOrder(folder / RAW, subject.kind, subject.filename, options, samples, main)

    def _watch(self, child: Child, lender: Lender) -> Success | Verdict:
        save_at = time.monotonic() + _SAVE_SECONDS
        while True:
            match message := child.receive(max(0.0, save_at - time.monotonic())):
                case Success():
                    return message
                case Failure():
                    return self.verdict or message
                case Progress():
                    self._note(message)
                case None:
                    self._try_to_save_progress()
                    save_at = time.monotonic() + _SAVE_SECONDS
                case _:
                    lender.serve(message, child)

    def _note(self, report: Progress) -> None:
        if report.stage != self._latest.stage or report.fraction >= self._latest.fraction + _LEAST_PROGRESS:
            self._unsaved.append(report)
            self._latest = report

    def _try_to_save_progress(self) -> None:
        if not self._unsaved:
            return
        try:
            with self._store.database.write() as session:
                if tasks.held(session, self.claim):
                    self._save_progress(session)
            self._unsaved.clear()
        except Exception as error:
            if not (part_that_is_out(error) or is_full(error)):
                raise

    def _save_progress(self, session: Session) -> None:
        for report in self._unsaved:
            job = session.get_one(Job, self.claim.id)
            job.move("running", report.stage, max(job.progress, round(report.fraction, 4)))

    def _was_crowded_off_the_disk(self) -> bool:
        """Whether other work has since freed much more room than this attempt had."""
        if self._saving and self._store.settings.is_facility:
            return False  # it was the object store
        self._host.stopping.wait(1)
        return shutil.disk_usage(self._store.scratch_dir).free > 3 * self._scratch_bytes + LEAST_DISK_BYTES

    def _abandon(self, cause: Failure | None) -> None:
        error = asdict(cause) if cause else None
        self._commit(
            lambda session: tasks.abandon(session, self.claim, self._store.settings.max_attempts, error)
        )

    def _record(self, session: Session, outcome: Success | Verdict) -> str | None:
        """Returns what became of the task, for the log."""
        if isinstance(outcome, Dropped):
            tasks.put_back(session, self.claim)
            return None
        if isinstance(outcome, Outgrown):
            largest = scheduling.job_memory_limit(session, self._store.settings)
            if max(outcome.used_bytes, self.estimate) < largest:
                tasks.put_back(session, self.claim, min(2 * outcome.used_bytes, largest))
                return "outgrew its estimate, and waits for more memory"
            outcome = outgrown(largest)
        if not (subject := tasks.finish(session, self.claim)):
            return None
        self._save_progress(session)
        if isinstance(outcome, Failure):
            tasks.discard(session, self.claim.location)
            subject.fail(asdict(outcome))
        else:
            self._complete(session, subject, outcome)
        return subject.status

    def _complete(self, session: Session, subject: Dataset | Job, outcome: Success) -> None:
        others = {key: self._register(session, subject, saved) for key, saved in outcome.others.items()}
        subject.location = f"{self.claim.location}/{_MAIN}"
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
            source=self.claim.id,
            description=saved.description,
            location=f"{self.claim.location}/{saved.folder_name}",
        )
        session.add(dataset)
        return dataset.id
