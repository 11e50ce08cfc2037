import os

import pytest


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """A developer's own keys and addresses must not reach these tests."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "OLLAMA_", "NIGHTDESK_MODEL")):
            monkeypatch.delenv(name)
