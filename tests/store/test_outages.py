import threading

import pytest
from sqlalchemy import exc, text

from coweave_store.outages import StorageUnavailableError, part_that_is_out, patiently
from tests.serving import only_facility


def failing(*errors):
    left = list(errors)

    def step():
        if left:
            raise left.pop(0)
        return "done"

    return step


def test_only_an_outage_is_waited_for_and_not_for_ever():
    outage, stopping = StorageUnavailableError("down"), threading.Event()
    assert patiently(failing(outage, outage), 60) == "done"
    with pytest.raises(FileNotFoundError):
        patiently(failing(FileNotFoundError()), 60)
    with pytest.raises(StorageUnavailableError):
        patiently(failing(outage), 0)
    stopping.set()
    with pytest.raises(StorageUnavailableError):
        patiently(failing(outage), 60, stopping)


def test_a_faulty_statement_is_no_outage(store):
    with pytest.raises(exc.DBAPIError) as raised, store.database.read() as session:
        session.execute(text("SELECT * FROM nowhere"))
    assert part_that_is_out(raised.value) is None


@only_facility
def test_a_cut_connection_is_an_outage_and_the_next_one_works(store):
    with pytest.raises(exc.DBAPIError) as raised, store.database.read() as session:
        session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))
    assert part_that_is_out(raised.value) == "database"
    with store.database.read() as session:
        assert session.scalar(text("SELECT 1")) == 1
