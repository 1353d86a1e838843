"""Computing a shard of another worker's job."""

import logging
from pathlib import Path

from coweave_store import shards
from coweave_store.logs import cause_of
from coweave_store.models import Shard
from coweave_worker.orders import SHARED, ShardOrder, Success
from coweave_worker.work import Host, Work

log = logging.getLogger(__name__)


class Help(Work):
    """It reports no failure. The job computes such a shard itself, and so meets any fault that is real."""

    def __init__(self, host: Host, shard: Shard) -> None:
        super().__init__(host, "large_jobs", shard.memory_bytes)
        self.location = shard.location
        self._job_id = shard.task_id

    def run(self) -> None:
        try:
            done = self._try()
        except Exception as error:
            log.warning("%s: a shard could not be computed: %s", self._job_id, cause_of(error))
            done = False
        if done:
            self._commit(lambda session: shards.complete(session, self.location, self._host.name))
        else:
            self._commit(lambda session: shards.give_up(session, self.location))

    def _try(self) -> bool:
        objects = self._store.objects
        with self._store.scratch("task") as scratch:
            order = ShardOrder(Path(scratch, SHARED), Path(scratch, "in"), Path(scratch, "out"))
            objects.download(shards.shared_location(self.location), order.shared)
            objects.download(self.location, order.pieces)
            with self._computing(order) as child:
                if not isinstance(child.receive(None), Success):
                    return False
            objects.upload(order.results, shards.result_location(self.location))
        return True
