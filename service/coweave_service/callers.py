"""Who is calling: from a key or a token to a project and a role."""

import time
from dataclasses import dataclass

from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from coweave_analysis.errors import listing
from coweave_service.oidc import Issuer
from coweave_service.problems import Refusal, unauthorized
from coweave_store import audit, keys, projects
from coweave_store.models import ApiKey, Member, Project, Role
from coweave_store.store import Store

PROJECT_HEADER = "Coweave-Project"
#: Looking a caller up for every call would be a third of the cost of a status call.
_TRUST_SECONDS = 1.0


@dataclass(frozen=True)
class Caller(audit.Actor):
    """A key or a member, acting in its project."""

    role: Role
    project_id: str
    project_name: str
    max_requests_per_minute: int | None

    def has(self, role: str) -> bool:
        return projects.RANK[self.role] >= projects.RANK[role]

    def require(self, role: str) -> None:
        if not self.has(role):
            raise Refusal(403, "forbidden", f"This needs the role {role!r}, and yours is {self.role!r}.")

    @property
    def manages(self) -> str | None:
        """The one project whose settings and audit log the caller can reach, or None for all."""
        return None if self.has("facility_admin") else self.project_id

    def audit(self, session: Session, action: str, target: str, /, **details: object) -> None:
        audit.record(session, self, self.project_id, action, target, **details)


class Callers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._issuer = Issuer(store.settings) if store.settings.oidc_issuer else None
        self._recent: dict[tuple[str, str | None], Caller] = {}
        self._recent_until = 0.0

    async def identify(self, bearer: str, project: str | None, *, afresh: bool) -> Caller:
        """Unless `afresh`, the answer may be up to a second old."""
        if time.monotonic() > self._recent_until:
            self.forget()
        # An answer that comes after a `forget` goes into the old mapping, and so is forgotten too.
        recent = self._recent
        if afresh or (bearer, project) not in recent:
            recent[bearer, project] = _choose(await self._roles(bearer), project)
        return recent[bearer, project]

    def forget(self) -> None:
        """Let a change of keys, members or quotas count at once on this gateway."""
        self._recent, self._recent_until = {}, time.monotonic() + _TRUST_SECONDS

    async def _roles(self, bearer: str) -> list[Caller]:
        if holder := await run_in_threadpool(self._key_holder, bearer):
            return [holder]
        if not (self._issuer and bearer.count(".") == 2):
            raise unauthorized("The API key is not valid. It may have been revoked, or have expired.")
        subject = await self._issuer.subject_of(bearer)
        if members := await run_in_threadpool(self._members, self._issuer.url, subject):
            return members
        detail = f"The subject {subject!r} is in no project. Ask a project's admin to add it as a member."
        raise Refusal(403, "forbidden", detail)

    def _key_holder(self, key: str) -> Caller | None:
        with self._store.database.read() as session:
            return _caller(*found) if (found := keys.find(session, key)) else None

    def _members(self, issuer: str, subject: str) -> list[Caller]:
        with self._store.database.read() as session:
            return [_caller(*found) for found in projects.memberships(session, issuer, subject).values()]


def _caller(holder: ApiKey | Member, project: Project) -> Caller:
    limit = project.max_requests_per_minute
    return Caller(holder.id, holder.name, holder.role, project.id, project.name, limit)


def _choose(roles: list[Caller], project: str | None) -> Caller:
    fitting = [role for role in roles if not project or project in (role.project_id, role.project_name)]
    if len(fitting) == 1:
        return fitting[0]
    yours = listing(sorted(role.project_name for role in roles), 50)
    if fitting:
        raise Refusal(422, "project_required", f"Name one of {yours} in the header {PROJECT_HEADER}.")
    raise Refusal(404, "not_found", f"{PROJECT_HEADER} names none of your projects, which are {yours}.")
