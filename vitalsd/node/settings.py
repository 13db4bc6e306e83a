"""Every setting. Each comes from its flag, else VITALSD_<NAME>, else the TOML file."""

import os
import socket
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from vitalsd.diagnosis.thresholds import Thresholds
from vitalsd.node.pause import MAX_PAUSE_SECONDS


class StartError(Exception):
    """Why vitalsd cannot start, and what to do, in one line."""


def _default_state_dir() -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "vitalsd", socket.gethostname())  # homes are shared between nodes


class Settings(BaseSettings, Thresholds):
    model_config = SettingsConfigDict(
        env_prefix="VITALSD_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(9480, ge=0, le=65535, description="The port; 0 takes any free one.")
    url: str | None = Field(
        None, description="Where commands find the daemon, if not at host and port."
    )
    dir: Path | None = Field(
        None, description="The one segment directory to read, in place of both defaults."
    )
    state_dir: Path = Field(
        default_factory=_default_state_dir, description="Where the daemon keeps its state."
    )
    interval: float = Field(1.0, ge=0.01, le=3600, description="Seconds between samples.")
    retain: float = Field(900.0, ge=0, description="Seconds that an ended workload stays listed.")
    probe_interval: float = Field(
        600.0, ge=0, description="Seconds between probes; 0 runs only those asked for."
    )
    probe_idle_gpus: bool = Field(
        False, description="Probe idle GPUs again after the first time, at start."
    )
    probe_exclusive_gpus: bool = Field(
        False, description="Also probe idle GPUs that are in exclusive mode or run MPS."
    )
    probe_deadline: float = Field(
        20.0, ge=1, description="Seconds without progress after which a probe has hung."
    )
    probe_size: int | None = Field(
        None, ge=64, le=16384, description="The matrices' side, if not 3072 (GPU) or 384 (CPU)."
    )
    history_age: float = Field(30 * 86400.0, gt=0, description="Seconds that history is kept.")
    history_bytes: int = Field(128 << 20, ge=1 << 18, description="The most that history may hold.")
    kernel_log: Path = Field(Path("/dev/kmsg"), description="The log to follow for Xids.")
    dcgm_names: bool = Field(False, description="Also export dcgm-exporter's default series.")
    pause_for: float = Field(
        1800.0, gt=0, le=MAX_PAUSE_SECONDS, description="Seconds after which a pause expires."
    )
    token_file: Path | None = Field(
        None, description="The file with the bearer token, if not `token` in the state directory."
    )

    @property
    def token_path(self) -> Path:
        return self.token_file or self.state_dir / "token"

    @property
    def daemon_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        url = self.url or (f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}")
        return (url if "://" in url else f"http://{url}").rstrip("/")


def _read(config: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StartError(f"cannot read {config}: {error.strerror}") from None
    except ValueError as error:
        raise StartError(f"{config} is not valid TOML in UTF-8: {error}") from None


def load(flags: Mapping[str, object], config: Path | None = None) -> Settings:
    """Flags that were not given are None."""
    given = {name: value for name, value in flags.items() if value is not None}
    variables = EnvSettingsSource(Settings)()
    in_file = _read(config) if config else {}
    if unknown := sorted(in_file.keys() - Settings.model_fields.keys()):
        raise StartError(
            f"{config}: there is no setting {unknown[0]!r}; see `vitalsd serve --help`"
        )
    values: dict[str, Any] = in_file | variables | given
    for name, value in values.items():
        if isinstance(value, str) and Settings.model_fields[name].annotation in (Path, Path | None):
            values[name] = os.path.abspath(os.path.expanduser(value))
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        where = f"{name} in {config}"
        if name in given:
            where = "--" + name.replace("_", "-")
        elif name in variables:
            where = f"VITALSD_{name.upper()}"
        raise StartError(f"{where} cannot be {problem['input']!r}: {problem['msg']}") from None
