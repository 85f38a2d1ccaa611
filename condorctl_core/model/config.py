"""One pool: its connection and its site policy. docs/configuration.md describes each key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from condorctl_core import units

DEFAULT_GPU_TIERS = ("H100", "A100", "L40S", "A10", "V100", "T4")


def _matching(pattern: str, expectation: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {expectation}")
        return value

    return AfterValidator(check)


def _laptop_path(path: Path, info: ValidationInfo) -> Path:
    """Relative paths start at the config file, so that they work from any folder."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is nobody's home. Start with ~/ for yours") from None


def _listed(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in re.split(r"[,;]", value) if item.strip()]
    return value


def _lines(value: object) -> object:
    return "\n".join(map(str, value)) if isinstance(value, list) else value


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def canonical_arch(arch: str) -> str:
    spellings = {"x86_64": "X86_64", "amd64": "X86_64", "aarch64": "aarch64", "arm64": "aarch64"}
    return spellings.get(arch.lower().replace("-", "_"), arch)


LaptopPath = Annotated[Path, AfterValidator(_laptop_path)]
Megabytes = Annotated[int, BeforeValidator(lambda size: units.megabytes(size)), Field(gt=0)]
Seconds = Annotated[int, BeforeValidator(lambda duration: units.seconds(duration))]
ShellLines = Annotated[str, BeforeValidator(_lines)]
Host = Annotated[str, _matching(r"\w[\w.:%-]*|::[\w:]+", "a host name, such as ap.example.org")]
User = Annotated[str, _matching(r"\w[\w.@\\$+-]*", "an account name")]
DaemonName = Annotated[str, _matching(r"\w[\w.@-]*", "a name such as schedd@ap.example.org")]
Domain = Annotated[str, _matching(r"\.?\w[\w.-]*", "a domain, such as example.org")]
Arch = Annotated[
    str, AfterValidator(canonical_arch), _matching(r"\w+", "an architecture, such as X86_64")
]
GpuModel = Annotated[str, _matching(r"(?=.*[A-Za-z0-9]).{1,100}", "a GPU model, such as A100")]
PoolPath = Annotated[str, _matching(r"/[^\0]*", "an absolute path on the pool")]
# HTCondor's submit language cannot carry these characters in the path of a log or a job folder.
Workdir = Annotated[str, _matching(r'[^\0\n\r$,;"\\]+', 'a folder name without $ , ; " or \\')]
Url = Annotated[
    str, _matching(r"[a-z][a-z0-9+]*://[A-Za-z0-9_.~:/@+=%-]+", "a URL without spaces or commas")
]
VariableName = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable name")]
AttributeName = Annotated[
    str,
    AfterValidator(lambda name: re.sub(r"^(\+|MY\.)", "", name, flags=re.IGNORECASE)),
    _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a ClassAd attribute name"),
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class RuntimeAttribute(_Section):
    """How a site wants a job's time limit: in seconds, or as the first class that is enough."""

    name: AttributeName
    classes: dict[str, Seconds] = {}
    gpu_jobs_only: bool = False


class Staging(_Section):
    """A folder on the access point that nodes reach by a URL, for files above `threshold`."""

    folder: PoolPath
    url: Url
    threshold: Megabytes = 1024

    def url_of(self, name: str) -> str:
        return f"{self.url.rstrip('/')}/{name}"


class Config(_Section):
    """A pool. Sizes are held in MB and durations in seconds."""

    host: Host | None = None
    username: User | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    key_file: LaptopPath | None = None
    known_hosts: LaptopPath | None = None
    ssh_config: LaptopPath | None = None
    transport: Annotated[Literal["paramiko", "openssh", "local"], BeforeValidator(_lower)] = (
        "paramiko"
    )

    remote_workdir: Workdir = "~/.condorssh"
    store_limit: Megabytes = 20 * 1024
    cache_limit: Megabytes = 10 * 1024
    setup_command: ShellLines = ""
    schedd: DaemonName | None = None

    profile: str | None = None
    host_domain: Domain | None = None
    required_arch: Arch | None = None
    gpu_tiers: Annotated[tuple[GpuModel, ...], BeforeValidator(_listed)] = DEFAULT_GPU_TIERS
    gpu_pin: Seconds = 120
    keep_claim: Seconds = 5
    extra_submit_attributes: dict[AttributeName, Any] = {}
    gpu_submit_attributes: dict[AttributeName, Any] = {}
    submit_commands: dict[str, str] = {}
    runtime_attribute: RuntimeAttribute | None = None
    max_runtime: Seconds | None = None
    transfer_limit: Megabytes | None = None
    staging: Staging | None = None

    shared_paths: Annotated[tuple[PoolPath, ...], BeforeValidator(_listed)] = ()
    environment: dict[VariableName, str] = {}
    job_setup: ShellLines = ""
    default_memory: Megabytes = 2048

    twins: bool = True
    python: str = "laptop"
    default_conda: LaptopPath | None = None
    default_container: str | None = None
    undeclared_limit: Annotated[int, BeforeValidator(lambda size: units.megabytes(size))] = 500
    check_windows_paths: bool = True

    max_memory: Megabytes | None = None
    max_disk: Megabytes | None = None
    node_retries: Annotated[int, Field(ge=0)] = 3
    stream_last_attempt: bool = True
    scouts: bool = True

    @model_validator(mode="after")
    def _require_host(self) -> Self:
        if self.host is None and self.transport != "local":
            raise ValueError("`host` is missing. Add a line such as `host: ap.example.org`")
        return self

    @property
    def address(self) -> str:
        """The login as messages show it."""
        if self.transport == "local":
            return "this machine"
        user = f"{self.username}@" if self.username else ""
        port = f":{self.port}" if self.port else ""
        return f"{user}{self.host}{port}"

    def machine_name(self, name: str) -> str:
        """Complete a bare machine name with `host_domain`."""
        if "." in name or not self.host_domain:
            return name
        return f"{name}.{self.host_domain.lstrip('.')}"

    def is_shared(self, path: str) -> bool:
        """Whether nodes read this absolute path in place."""
        return any(f"{path}/".startswith(prefix.rstrip("/") + "/") for prefix in self.shared_paths)
