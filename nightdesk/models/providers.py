"""pydantic-ai's model for a Choice. A provider's library is imported when it is first used."""

from functools import cache, lru_cache

import httpx2
from pydantic_ai.models import Model

from nightdesk.models.choice import Choice
from nightdesk.network.hosts import is_loopback_url
from nightdesk.network.tls import http_tls

CONNECT_SECONDS = 10
# Given no key, the OpenAI library would take OPENAI_API_KEY and send it to whichever server this is.
NO_KEY = "none"


@lru_cache(maxsize=64)
def model_for(choice: Choice) -> Model:
    return _anthropic(choice) if choice.provider == "anthropic" else _openai(choice)


def get_http_client(choice: Choice) -> httpx2.AsyncClient:
    return _create_http_client(use_proxy=not is_loopback_url(choice.base_url))


@cache
def _create_http_client(*, use_proxy: bool) -> httpx2.AsyncClient:
    """One pool with no cap, so that a burst of runs never queues here. The caller bounds each call's time."""
    return httpx2.AsyncClient(
        verify=http_tls(),
        trust_env=use_proxy,
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
    )


def _anthropic(choice: Choice) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(
        base_url=choice.base_url, api_key=choice.key, http_client=get_http_client(choice), max_retries=0
    )
    return AnthropicModel(choice.name, provider=AnthropicProvider(anthropic_client=client))


def _openai(choice: Choice) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    from nightdesk.models.compatible import CompatibleModel

    client = AsyncOpenAI(
        base_url=choice.base_url, api_key=choice.key or NO_KEY, http_client=get_http_client(choice), max_retries=0
    )
    if choice.provider == "openai":
        # On Chat Completions, OpenAI's newer models refuse tools while they reason.
        return OpenAIResponsesModel(
            choice.name,
            provider=OpenAIProvider(openai_client=client),
            settings=OpenAIResponsesModelSettings(openai_store=False),
        )

    profile = OpenAIModelProfile(
        supports_thinking=True,  # a local model's name does not tell, and the setting would be dropped silently
        openai_chat_supports_max_completion_tokens=False,  # many servers read only `max_tokens`
        openai_chat_streaming_requires_finish_reason=True,  # or half an answer passes for a whole one
        openai_chat_streaming_repeats_usage_totals=True,  # some servers send the running total in every chunk
    )
    provider = OpenAICompatibleProvider(choice.provider, openai_client=client)
    return CompatibleModel(choice.name, provider=provider, profile=profile)
