"""Every setting, read once from `NIGHTDESK_<NAME>` variables and passed to whatever needs it."""

from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_cache_path, user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, Secret, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from nightdesk.errors import StartupError, explain
from nightdesk.mail.addresses import Address

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _split(value: object) -> object:
    return tuple(part.strip() for part in value.split(",") if part.strip()) if isinstance(value, str) else value


Listed = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Networks = Annotated[Listed, AfterValidator(lambda listed: tuple(str(ip_network(one)) for one in listed))]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NIGHTDESK_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(8080, ge=1, le=65535)
    public_url: str | None = None
    data_dir: Folder = Field(default_factory=lambda: user_data_path("nightdesk"))
    cache_dir: Folder = Field(default_factory=lambda: user_cache_path("nightdesk"))
    flows_dir: Folder | None = None
    database_url: str | None = Field(None, repr=False)
    admin_token: SecretStr | None = None
    master_key: SecretStr | None = None
    master_key_file: Folder | None = None
    allow_http_localhost: bool = False
    browser_path: str | None = None
    max_browsers: int = Field(4, ge=1)
    browser_idle: float = Field(120, gt=0)
    allowed_hosts: Listed = ()
    allowed_origins: Listed = ()
    trusted_proxies: Networks = ("127.0.0.1", "::1")

    log_format: Literal["text", "json"] = "text"
    log_level: Literal["info", "warning", "error"] = "warning"
    worker_health_port: int | None = Field(None, ge=1, le=65535)
    watchdog_url: Secret[HttpUrl] | None = None
    watchdog_interval: float = Field(60, ge=0.1, le=86400)
    retention_days: float | None = Field(None, gt=0, le=36500)

    temporal_address: str | None = None
    temporal_namespace: str = "default"
    temporal_tls: bool = False
    temporal_tls_ca: Path | None = None
    temporal_tls_cert: Path | None = None
    temporal_tls_key: Path | None = None
    temporal_tls_server_name: str | None = None
    temporal_wait: float = Field(0, ge=0)
    temporal_api_key: SecretStr | None = None
    temporal_task_queue: str = "nightdesk"
    # How long the embedded server keeps a workflow that has ended.
    temporal_retention_minutes: int = Field(24 * 60, ge=1, le=30 * 24 * 60)
    temporal_ui_url: str | None = None
    # A workflow continues as new after this many turns, which bounds its history.
    turns_per_history: int = Field(40, ge=1)
    workflow_sandbox: bool = False

    model: str | None = None
    model_base_url: str | None = None
    model_api_key: SecretStr | None = None
    # The upper bound on concurrent calls to one provider, in one process.
    model_concurrency: int = Field(32, ge=1)
    # The upper bound on the context size that is requested from Ollama.
    model_context_tokens: int = Field(65_536, ge=512)

    max_automations: int = Field(250_000, ge=1)
    max_requests_per_second: float = Field(5000, gt=0)
    max_workspace_mb: int = Field(10_240, ge=1, le=1 << 30)
    max_command_memory_mb: int = Field(4096, ge=1)
    max_sandboxes: int = Field(64, ge=1)
    max_steps: int = Field(500, ge=1)
    step_timeout: float = Field(600, gt=0)
    allow_unsandboxed_shell: bool = False
    shell_network: bool = False
    granted_tools: Listed = ()
    folders: Listed = ()
    private_addresses: Listed = ()
    mcp_config: Folder | None = None

    operator_email: Address | None = None
    mail_poll_seconds: float = Field(60, ge=0.1, le=86400)
    mail_per_hour: int = Field(60, ge=1)
    mail_per_day: int = Field(300, ge=1)

    @property
    def url(self) -> str:
        """The address at which people reach this server."""
        host = "localhost" if self.host in ("127.0.0.1", "0.0.0.0", "::", "::1") else self.host
        return (self.public_url or f"http://{f'[{host}]' if ':' in host else host}:{self.port}").rstrip("/")


def load_settings(**flags: Any) -> Settings:
    """The environment's settings, overridden by the command-line flags that were given."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise StartupError(explain(f"NIGHTDESK_{str(error['loc'][0]).upper()}", error)) from None
    except SettingsError as invalid:
        raise StartupError(f"A NIGHTDESK_ setting is not valid JSON: {invalid}.") from None
