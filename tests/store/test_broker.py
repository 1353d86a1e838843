from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from coweave_store.broker import WORK
from tests.serving import eventually, only_embedded, only_facility


@only_embedded
def test_a_reader_beside_busy_writers_gets_every_message_whole(store):
    sent = [f"job_{number}" for number in range(400)]
    received = []
    with store.broker.celery.connection_for_read() as connection, ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(store.broker.publish, WORK, name) for name in sent]
        while True:
            written = all(write.done() for write in writes)
            if message := connection.default_channel.basic_get("coweave", no_ack=True):
                received += message.payload[0]
            elif written:
                break
    assert sorted(received) == sorted(sent)


@only_embedded
def test_another_applications_broker_setting_is_ignored(store, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "memory://")
    store.broker.publish(WORK, "job_1")
    assert len(list(store.settings.data_dir.glob("broker/*.msg"))) == 1


@only_facility
def test_every_worker_hears_every_message(store):
    celery = store.broker.celery
    heard = [], []
    with ExitStack() as stack:
        connections = [stack.enter_context(celery.connection_for_read()) for _ in heard]
        for connection, inbox in zip(connections, heard, strict=True):
            stack.enter_context(celery.amqp.TaskConsumer(connection, on_message=inbox.append, no_ack=True))

        def listen():
            for connection in connections:
                with suppress(TimeoutError):
                    connection.drain_events(timeout=0.1)
            return all(heard)

        listen()  # which subscribes
        store.broker.publish(WORK)
        eventually(listen)
    assert heard[0][0].headers["id"] == heard[1][0].headers["id"]
