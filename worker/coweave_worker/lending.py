"""The worker's side of spreading a job: it carries shards between the job's process and the store."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from coweave_store import shards, tasks
from coweave_store.broker import WORK
from coweave_store.logs import cause_of
from coweave_worker.children import Child
from coweave_worker.orders import SHARED, AnyTaker, Close, NextShard, Offer, ShardRequest, ShardTurn
from coweave_worker.work import Host

_PARALLEL_UPLOADS = 8

log = logging.getLogger(__name__)


class Lender:
    """Whatever goes wrong here, the job only has more to compute by itself."""

    def __init__(self, host: Host, claim: tasks.Claim) -> None:
        self._host, self._store, self._claim = host, host.store, claim
        self._folder = Path()
        #: The numbers of the shards whose results the job still lacks, by their location.
        self._outstanding: dict[str, int] = {}
        self._n_lent = 0

    @property
    def _batch_location(self) -> str:
        return f"{self._claim.location}/shards-{self._folder.name}"

    def serve(self, request: ShardRequest, child: Child) -> None:
        try:
            match request:
                case AnyTaker():
                    child.reply(self._has_taker(request))
                case Offer():
                    self._offer(request)
                case NextShard():
                    child.reply(self._next())
                case Close():
                    self._close()
        except Exception as error:
            log.warning("%s: computing without help: %s", self._claim.id, cause_of(error))
            if isinstance(request, AnyTaker):
                child.reply(False)
            elif isinstance(request, NextShard):
                child.reply(ShardTurn([], self._outstanding.pop(min(self._outstanding))))

    def _has_taker(self, request: AnyTaker) -> bool:
        host, lease = self._host, self._store.settings.lease_seconds
        with self._store.database.read() as session:
            return shards.has_taker(session, host.name, host.build, request.memory_bytes, lease)

    def _offer(self, offer: Offer) -> None:
        self._folder, self._n_lent = offer.folder, 0
        self._outstanding = {f"{self._batch_location}/{number:03}": number for number in offer.numbers}
        folders = {location: offer.folder / str(number) for location, number in self._outstanding.items()}
        folders[shards.shared_location(min(folders))] = offer.folder / SHARED
        with ThreadPoolExecutor(_PARALLEL_UPLOADS) as pool:
            list(pool.map(self._store.objects.upload, folders.values(), folders))
        with self._store.database.write() as session:
            shards.offer(session, self._claim, list(self._outstanding), self._host.build, offer.memory_bytes)
        self._store.broker.publish(WORK)

    def _next(self) -> ShardTurn:
        with self._store.database.write() as session:
            done, own = shards.take_back(session, self._claim.id, list(self._outstanding))
        try:
            for location in done:
                folder = self._folder / str(self._outstanding[location])
                self._store.objects.download(shards.result_location(location), folder)
        except Exception:
            # The result may be lost for good, so this one is not asked for again.
            return ShardTurn([], self._outstanding.pop(location))
        self._n_lent += len(done)
        numbers = [self._outstanding.pop(location) for location in done]
        return ShardTurn(numbers, self._outstanding.pop(own) if own else None)

    def _close(self) -> None:
        log.info("%s: other workers computed %d shards", self._claim.id, self._n_lent)
        with self._store.database.write() as session:
            shards.close(session, self._claim.id, self._batch_location)
