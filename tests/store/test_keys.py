from sqlalchemy import select

from coweave_store import audit, keys
from coweave_store.models import AuditEntry


def test_a_revoked_first_key_cannot_come_back_after_another(store):
    with store.database.write() as session:
        keys.set_admin_key(session, "a")
        keys.revoke(session, audit.Actor("cli", "operator"), keys.find(session, "a")[0])
        for key in "bca":
            keys.set_admin_key(session, key)
        assert [keys.is_valid(session, key) for key in "abc"] == [False, False, True]
        assert list(session.scalars(select(AuditEntry.action))).count("key.create") == 3
