"""Alembic's entry point. `schema` passes it a connection; there is no alembic.ini."""

from typing import Literal

from alembic import context

from coweave_store.models import Base, Moment


def _render(kind: str, item: object, _: object) -> str | Literal[False]:
    """Keep our own types out of revisions, which must not change when the models do."""
    return "sa.DateTime(timezone=True)" if isinstance(item, Moment) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
    render_item=_render,
)
with context.begin_transaction():
    context.run_migrations()
