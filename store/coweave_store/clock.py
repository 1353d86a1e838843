"""One clock for all hosts."""

from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from coweave_store.models import now


def database_time(session: Session, offset_seconds: float = 0) -> datetime:
    """The time by the database's clock. Whatever one host writes and another compares with must use it."""
    if session.get_bind().dialect.name == "sqlite":
        moment = now()
    else:
        moment = session.execute(select(func.clock_timestamp())).scalar_one()
    return moment + timedelta(seconds=offset_seconds)
