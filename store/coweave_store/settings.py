"""The operator's settings, shared by the gateway and the worker."""

import os
from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def default_memory_limit_gb() -> float:
    """Four fifths of the memory of the machine, or of the container if that has less."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _CGROUP_LIMIT.exists() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return 0.8 * total / 1e9


class Settings(BaseSettings):
    """Each field is also the environment variable `COWEAVE_<FIELD>`."""

    model_config = SettingsConfigDict(
        env_prefix="COWEAVE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    data_dir: Path = Path("coweave-data")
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

    @property
    def memory_limit(self) -> int:
        return int(self.memory_limit_gb * 1e9)
