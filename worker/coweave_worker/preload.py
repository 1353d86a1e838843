"""Imported once by the fork server, so that every child starts with its code loaded and compiled."""

import gc
import signal

# Only the worker ends a child. A signal to the whole service must not look like a failed job.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(_number, signal.SIG_IGN)


def _load() -> None:
    import coweave_worker.children
    import coweave_worker.compute  # noqa: F401
    from coweave_analysis import export, kinds, threads
    from coweave_store.logs import configure_logging

    configure_logging()
    kinds.load_methods()
    export.versions()
    threads.thread_count()


gc.disable()
_load()
# Otherwise a child's first collection would touch, and so copy, every page of the loaded modules.
gc.freeze()
gc.enable()
