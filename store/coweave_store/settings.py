"""The operator's settings, shared by the gateway and the worker."""

import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AnyHttpUrl, Field, IPvAnyNetwork, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from coweave_store.destinations import parse_host

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_SERVER = r"([^@/]*@)?([\w.-]*|\[[\w:]+\])(:\d{1,5})?"
#: HTTPS, or plain HTTP within this machine.
SECURE_URL = r"https://\S+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/\S*)?"
_ESCAPED = ", with the password percent-encoded"
#: What a facility must set: a pattern, and an example.
_FACILITY = {
    "COWEAVE_DATABASE_URL": (
        rf"postgres(ql)?(\+psycopg)?://{_SERVER}/[^@]+",
        f"postgresql://USER:PASSWORD@HOST:5432/DATABASE{_ESCAPED}",
    ),
    "COWEAVE_BROKER_URL": (
        rf"rediss?://{_SERVER}(/\d*)?(\?.*)?",
        f"redis://:PASSWORD@HOST:6379/0{_ESCAPED}",
    ),
    "COWEAVE_STORAGE_URL": (r"s3://[\w.-]+(/[\w-][\w.-]*)*/?", "s3://BUCKET or s3://BUCKET/PREFIX"),
    "AWS_ACCESS_KEY_ID": (r"\S+", "a key without spaces"),
    "AWS_SECRET_ACCESS_KEY": (r".+", "one line of text"),
}


def default_memory_limit_gb() -> float:
    """Four fifths of the memory of the machine, or of the container if that has less."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _CGROUP_LIMIT.exists() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return 0.8 * total / 1e9


class Settings(BaseSettings):
    """Each field is also the environment variable `COWEAVE_<FIELD>`."""

    model_config = SettingsConfigDict(
        env_prefix="COWEAVE_",
        env_ignore_empty=True,
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    data_dir: Path = Path("coweave-data")
    #: A facility gives all three. Without them, the data folder holds the database, messages and objects.
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: str | None = None
    #: These have the names that all S3 clients read, without our prefix.
    aws_endpoint_url: str | None = Field(None, validation_alias="aws_endpoint_url")
    aws_access_key_id: str | None = Field(None, validation_alias="aws_access_key_id")
    aws_secret_access_key: SecretStr | None = Field(None, validation_alias="aws_secret_access_key")
    #: How long an attempt waits for the database or the object store before it counts as interrupted.
    outage_seconds: float = Field(900, ge=0)
    api_key: SecretStr | None = None
    #: What running jobs may need together, by their estimates.
    memory_limit_gb: float = Field(default_factory=default_memory_limit_gb, gt=0)
    #: How many large jobs run at once. Uploads and small jobs have slots of their own.
    job_slots: int = Field(2, ge=1, le=256)
    #: May only lower what the readers accept.
    max_upload_bytes: int | None = Field(None, ge=1)
    #: How long a call waits for an unfinished input before it answers 409.
    input_wait_seconds: float = Field(20, ge=0)
    lease_seconds: float = Field(30, ge=1)
    max_attempts: int = Field(3, ge=1)
    #: How long one job or upload may compute.
    time_limit_seconds: float = Field(86_400, gt=0)
    #: Finished jobs and data sets are deleted this long after they ended or were made.
    retention_days: float | None = Field(None, gt=0, le=36_500)
    #: The hosts, each with or without a port, that webhooks may go to.
    webhook_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    #: The internal networks in which those hosts may be.
    webhook_networks: Annotated[tuple[IPvAnyNetwork, ...], NoDecode] = ()
    webhook_timeout_seconds: float = Field(15, gt=0, le=300)
    #: The pause before a webhook's second try. Each later pause is twice as long.
    webhook_retry_seconds: float = Field(5, gt=0, le=3600)
    #: Tokens are accepted only from this OpenID Connect issuer, and only if they are for this audience.
    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    #: How /service-info names this service and those who run it.
    service_id: str = "coweave"
    organization: str = "Coweave"
    organization_url: AnyHttpUrl | None = None

    @model_validator(mode="after")
    def _check_oidc(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_audience):
            raise ValueError("Set both COWEAVE_OIDC_ISSUER and COWEAVE_OIDC_AUDIENCE, or neither")
        if self.oidc_issuer and not re.fullmatch(SECURE_URL, self.oidc_issuer):
            raise ValueError("COWEAVE_OIDC_ISSUER must be an https URL, exactly as in its tokens' iss claim")
        return self

    @field_validator("webhook_hosts", "webhook_networks", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("webhook_hosts")
    @classmethod
    def _check_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        for host in hosts:
            parse_host(host)
        return hosts

    @model_validator(mode="after")
    def _check_facility(self) -> Self:
        if not (self.database_url or self.broker_url or self.storage_url):
            return self
        for name, (pattern, example) in _FACILITY.items():
            value = getattr(self, name.removeprefix("COWEAVE_").lower())
            if value is None:
                raise ValueError(f"{name} is not set. A facility needs all of {', '.join(_FACILITY)}")
            # The value stays out of the message, because it may hold a password.
            if not re.fullmatch(pattern, value if isinstance(value, str) else value.get_secret_value()):
                raise ValueError(f"{name} must look like {example}")
        if not re.fullmatch(r"https?://\S+|", self.aws_endpoint_url or ""):
            raise ValueError("AWS_ENDPOINT_URL must look like https://HOST:PORT")
        return self

    @property
    def is_facility(self) -> bool:
        return self.database_url is not None

    @property
    def memory_limit(self) -> int:
        return int(self.memory_limit_gb * 1e9)
