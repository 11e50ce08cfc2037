import pytest

from nightdesk.settings import Settings
from tests.models.asking import READ_FILE, failure_of, followed_by, question, reply_to
from tests.support.small_model import small_model

pytestmark = [pytest.mark.model, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def settings():
    with small_model() as url:
        yield Settings(model="openai-compatible:smol", model_base_url=url)


@pytest.mark.parametrize("on_text", [None, lambda text: None], ids=["whole", "streamed"])
def test_a_real_model_reads_a_file_and_reports_it(settings, on_text):
    asked = question("Show me the file report.txt", tools=[READ_FILE])
    first = reply_to(settings, asked, on_text)
    assert [(made["name"], made["arguments"]) for made in first["calls"]] == [("read_file", {"path": "report.txt"})]

    second = reply_to(settings, followed_by(asked, first, "water the plants"), on_text)
    assert "water the plants" in second["text"].lower()
    assert second["usage"]["input_tokens"] > first["usage"]["input_tokens"] > 0


def test_a_real_overflow_drops_history_and_is_final_without_any(settings):
    too_long = "word " * 5000
    history = [{"role": "user", "content": too_long}, {"role": "assistant", "content": "Noted."}]
    assert reply_to(settings, question(history=history))["text"]

    error = failure_of(settings, question(too_long))
    assert "does not fit" in str(error)
    assert not error.retryable
