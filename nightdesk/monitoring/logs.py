"""Log lines, as text or JSON, that name their automation and run and hold no known secret."""

import json
import logging
import os
import re
from contextvars import ContextVar
from datetime import UTC, datetime

from pydantic import SecretStr

from nightdesk.settings import Settings

FIELDS = ("automation_id", "occurrence", "run_id", "outcome")
HIDDEN = "[hidden]"
# A shorter value is a placeholder, and hiding it would garble ordinary words.
SHORTEST_SECRET = 8
_CREDENTIAL = re.compile(r"(\bBearer |/hooks/|/v1/signin/|/v1/enrol/)[\w.~+=-]+|(://[^\s/:@]*:)[^\s/]+(?=@)")
_subject: ContextVar[tuple[str | None, int | None, str | None]] = ContextVar("subject", default=(None, None, None))


def working_on(automation_id: str | None = None, occurrence: int | None = None, run_id: str | None = None) -> None:
    """Whatever this task or thread logs from now on carries these."""
    _subject.set((automation_id, occurrence, run_id))


class Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._as_json = settings.log_format == "json"
        secrets = [value.get_secret_value() for _, value in settings if isinstance(value, SecretStr)]
        secrets += [value for name, value in os.environ.items() if name.endswith(("_API_KEY", "PASSWORD"))]
        self._secrets = sorted((one for one in secrets if len(one) >= SHORTEST_SECRET), key=len, reverse=True)

    def _clean(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return _CREDENTIAL.sub(lambda found: (found[1] or found[2]) + HIDDEN, text)

    def format(self, record: logging.LogRecord) -> str:
        known = dict(zip(FIELDS, _subject.get(), strict=False)) | vars(record)
        fields = {name: known[name] for name in FIELDS if known.get(name) is not None}
        message = self._clean(record.getMessage())
        trace = self._clean(self.formatException(record.exc_info)) if record.exc_info else None
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            return json.dumps(line | fields | ({"exception": trace} if trace else {}))
        named = "".join(f" {name}={value}" for name, value in fields.items())
        text = f"{self.formatTime(record)} {record.levelname} {record.name}: {message}{named}"
        return f"{text}\n{trace}" if trace else text


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(settings))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Below warnings, libraries log the addresses that they call, and a channel's address is a secret.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.captureWarnings(True)
    for package in ("nightdesk", "activities", "workflows", "api", "cli"):
        logging.getLogger(package).setLevel(level)
