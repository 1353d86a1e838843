"""Delivering the outbox. Each try has a thread of its own, so that a slow receiver delays no other."""

import logging
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

from coweave_store import outbox
from coweave_store.logs import cause_of
from coweave_store.models import Project, Webhook
from coweave_store.outages import patiently
from coweave_store.outbox import Answer
from coweave_store.store import Store
from coweave_worker.sending import send

#: Tries under way on one worker: for a project, and for a project and one receiver.
_PER_PROJECT, _PER_RECEIVER = 16, 4

log = logging.getLogger(__name__)


class Courier:
    """`wake` is called when a try has ended, and so made room for another."""

    def __init__(self, store: Store, wake: Callable[[], None] = lambda: None) -> None:
        self._store, self._wake = store, wake
        self._under_way: dict[str, tuple[str, str]] = {}

    def start_due(self) -> None:
        settings = self._store.settings
        with self._store.database.read() as session:
            due = outbox.due(session)
        for webhook in due:
            receiver, busy = (
                (webhook.project_id, urlsplit(webhook.url).netloc),
                list(self._under_way.values()),
            )
            in_project = sum(project == webhook.project_id for project, _ in busy)
            if (
                webhook.id in self._under_way
                or busy.count(receiver) >= _PER_RECEIVER
                or in_project >= _PER_PROJECT
            ):
                continue
            with self._store.database.write() as session:
                attempt = outbox.start(
                    session, webhook.id, settings.webhook_timeout_seconds + settings.lease_seconds
                )
                project = session.get(Project, webhook.project_id)
            if attempt:
                self._under_way[webhook.id] = receiver
                threading.Thread(target=self._deliver, args=(webhook, attempt, project), daemon=True).start()

    def _deliver(self, webhook: Webhook, attempt: int, project: Project | None) -> None:
        settings = self._store.settings

        def record(answer: Answer) -> None:
            with self._store.database.write() as session:
                outbox.record(session, webhook, attempt, answer, settings.webhook_retry_seconds)

        try:
            answer = self._send(webhook, project)
            log.info(
                "%s: webhook %s, try %d: %s", webhook.job_id, webhook.id, attempt, answer.error or "delivered"
            )
            patiently(lambda: record(answer), settings.outage_seconds)
        except Exception as error:
            log.warning("%s: a webhook's try could not be recorded: %s", webhook.job_id, cause_of(error))
        finally:
            del self._under_way[webhook.id]
            self._wake()

    def _send(self, webhook: Webhook, project: Project | None) -> Answer:
        if not project:
            return Answer("failed", error="The project has been deleted.")
        try:
            return send(webhook, project.webhook_secrets, self._store.settings)
        except Exception:
            log.exception("%s: a webhook could not be sent", webhook.job_id)
            return Answer(
                "pending", error="The message could not be sent; the service's log has the details."
            )
