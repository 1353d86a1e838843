"""A step that a worker repeats in a thread of its own, so that a slow one holds up no other."""

import logging
import threading
from collections.abc import Callable

from coweave_store.outages import brief, part_that_is_out

log = logging.getLogger(__name__)


class Chore(threading.Thread):
    """Runs `step` at once, then every so many seconds and whenever it is woken."""

    def __init__(self, step: Callable[[], object], seconds: float) -> None:
        super().__init__(name=step.__name__.strip("_"), daemon=True)
        self._step, self._seconds = step, seconds
        self._woken = threading.Event()
        self._ended = False

    def wake(self) -> None:
        self._woken.set()

    def end(self) -> None:
        self._ended = True
        self.wake()

    def run(self) -> None:
        failing = False
        while not self._ended:
            try:
                self._step()
                failing = False
            except Exception as error:
                if not failing and (part := part_that_is_out(error)):
                    log.warning("%s waits for the %s: %s", self.name, part, brief(error))
                elif not failing:
                    log.exception("%s failed, and will be tried again", self.name)
                failing = True
            self._woken.wait(min(self._seconds, 1) if failing else self._seconds)
            self._woken.clear()
