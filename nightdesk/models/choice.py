"""Which model a run talks to, where, and with which key. Cheap enough to call whenever an automation is set up."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from nightdesk.errors import RunError
from nightdesk.settings import Settings

COMPATIBLE = "openai-compatible"
KEY_SETTING = "NIGHTDESK_MODEL_API_KEY"
URL_SETTING = "NIGHTDESK_MODEL_BASE_URL"


@dataclass(frozen=True)
class Provider:
    """A provider's customary variables, and its address when none is set."""

    key_variable: str | None = None
    url_variable: str | None = None
    default_url: str = ""
    needs_key: bool = False


PROVIDERS = {
    "openai": Provider("OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1", needs_key=True),
    "anthropic": Provider("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", needs_key=True),
    "ollama": Provider("OLLAMA_API_KEY", "OLLAMA_BASE_URL", "http://localhost:11434"),
    COMPATIBLE: Provider(),
}

Thinking = bool | Literal["minimal", "low", "medium", "high", "xhigh", "max"] | None
THINKING: dict[str, Thinking] = {
    **dict.fromkeys(("", "auto"), None),
    **dict.fromkeys(("on", "true"), True),
    **dict.fromkeys(("off", "false", "none"), False),
    "minimal": "minimal",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "xhigh",
    "max": "max",
}


@dataclass(frozen=True)
class Choice:
    """A model that can be called. `url_setting` and `key_setting` name what to change when a call fails."""

    provider: str
    name: str
    base_url: str = field(repr=False)  # may hold a password
    url_setting: str
    key: str | None = field(repr=False)
    key_setting: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"

    @property
    def is_ollama(self) -> bool:
        """Also true for Ollama's OpenAI-compatible address, where it would truncate long requests silently."""
        return self.provider == "ollama" or (self.provider == COMPATIBLE and self.base_url.endswith(":11434/v1"))


def choose(settings: Settings, provider: str | None, model: str | None) -> Choice:
    """The server's model, or the `provider` and `model` that a run asks for instead."""
    default_provider, default_name = _split(settings.model or "")
    provider, name = _identify(default_provider, default_name, _normal(provider or ""), model or "")
    known = PROVIDERS[provider]

    # The server's own key and address were set for one provider, and must reach no other.
    own = provider == (default_provider or COMPATIBLE)
    own_key = settings.model_api_key.get_secret_value() if settings.model_api_key else None
    key, key_setting = _lookup(own_key if own else None, KEY_SETTING, known.key_variable)
    url, url_setting = _lookup(settings.model_base_url if own else None, URL_SETTING, known.url_variable)

    if known.needs_key and not key:
        raise _unusable(f"There is no key for {provider}. Set {key_setting} and restart the server.")
    if not re.fullmatch(r"[!-~]*", key):
        raise _unusable(f"{key_setting} holds a space or a character that no key has. Copy the key again.")
    if not url and not known.default_url:
        also = "" if own else f"NIGHTDESK_MODEL to {COMPATIBLE}:{name} and "
        raise _unusable(f"{COMPATIBLE} has no address. Set {also}{URL_SETTING} to the model server's, ending in /v1.")
    base_url = _base_url(provider, url or known.default_url, url_setting)
    return Choice(provider, name, base_url, url_setting, key or None, key_setting)


def thinking_level(value: object) -> Thinking:
    """A run's `thinking` as a switch or an effort. None leaves it to the model."""
    try:
        return THINKING[str("" if value is None else value).strip().lower()]
    except KeyError:
        raise _unusable(f"thinking cannot be {value!r}. Use one of: {', '.join(filter(None, THINKING))}.") from None


def _identify(default_provider: str, default_name: str, provider: str, model: str) -> tuple[str, str]:
    prefix, name = _split(model)
    if provider and provider not in PROVIDERS:
        raise _unusable(f"The provider {provider!r} is not known. Set provider to one of: {', '.join(PROVIDERS)}.")
    if provider and prefix and provider != prefix:
        raise _unusable(f"The provider is {provider}, but the model is {prefix}:{name}. Change one of them.")

    provider = provider or prefix or default_provider
    if not name and provider == default_provider:
        name = default_name
    if not name and provider != default_provider:
        raise _unusable(f"No model is named for {provider}. Set model as well, or NIGHTDESK_MODEL to {provider}:NAME.")
    if not name:
        raise _unusable("No model is set. Set NIGHTDESK_MODEL to provider:name, such as ollama:qwen3:8b, and restart.")
    if not provider:
        raise _unusable(
            f"The model {name!r} names no known provider. Write it as provider:name, in NIGHTDESK_MODEL or in the "
            f"run's model. The providers are: {', '.join(PROVIDERS)}."
        )
    return provider, name


def _split(model: str) -> tuple[str, str]:
    """The provider and the name. Names have colons too (`qwen3:8b`), so only a known provider counts as one."""
    prefix, _, name = model.partition(":")
    return (_normal(prefix), name.strip()) if _normal(prefix) in PROVIDERS else ("", model.strip())


def _normal(provider: str) -> str:
    return re.sub(r"[\s_-]+", "-", provider.strip().lower())


def _lookup(value: str | None, setting: str, variable: str | None) -> tuple[str, str]:
    """Our setting if it is set, else the provider's variable, with the name of whichever it was."""
    value = (value or "").strip()
    if value or variable is None:
        return value, setting
    return os.environ.get(variable, "").strip(), variable


def _base_url(provider: str, url: str, setting: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise _unusable(f"{setting} is not a web address. Write it in full, such as http://localhost:8000/v1.")
    url = url.rstrip("/").removesuffix("/chat/completions")
    # People write these two both with and without /v1. Anthropic's client adds its own.
    match provider:
        case "anthropic":
            return url.removesuffix("/v1")
        case "ollama":
            return url.removesuffix("/v1") + "/v1"
    return url


def _unusable(message: str) -> RunError:
    return RunError(message, retryable=False)
