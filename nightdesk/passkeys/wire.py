"""Fields, times and text as the passkey contract writes them."""

import unicodedata
from datetime import datetime
from typing import Annotated, overload

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from nightdesk.base64url import decoded, encoded
from nightdesk.values import Json

# Control characters, and those that reorder text, could make one account read as another on an approval.
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"


@overload
def stamp(instant: datetime) -> str: ...
@overload
def stamp(instant: datetime | None) -> str | None: ...
def stamp(instant: datetime | None) -> str | None:
    return None if instant is None else instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def one_line(text: str) -> str:
    words = " ".join(text.split())
    return "".join(one for one in words if one in _JOINERS or unicodedata.category(one) not in _UNSEEN).strip()


def _filled(text: str) -> str:
    if not text:
        raise ValueError("it must not be empty")
    return text


def _unpadded(text: str) -> str:
    return one_line(text).rstrip("=")


def _handle(text: str) -> str:
    if not 1 <= len(decoded(text)) <= 64:
        raise ValueError("a user handle is 1 to 64 bytes")
    return text.rstrip("=")


Id = Annotated[str, Field(min_length=1, max_length=1400), AfterValidator(_unpadded), AfterValidator(_filled)]
Base64 = Annotated[str, Field(min_length=1, max_length=16_384), AfterValidator(lambda text: encoded(decoded(text)))]
UserHandle = Annotated[str, Field(max_length=100), AfterValidator(_handle)]
Address = Annotated[str, Field(max_length=2000)]
Name = Annotated[str, Field(max_length=320), AfterValidator(one_line), AfterValidator(_filled)]
Sentence = Annotated[str, Field(max_length=2000), AfterValidator(one_line)]


class Arguments(BaseModel):
    """A misspelt name is refused: dropping `subjectID` would enrol a passkey that belongs to no subject."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, coerce_numbers_to_str=True)

    def as_sent(self) -> Json:
        return self.model_dump(by_alias=True, exclude_none=True, mode="json")


def call_next(tool: str, why: str, wait_ms: int = 0, /, **arguments: object) -> Json:
    return {"kind": "tool", "tool": f"passkey_{tool}", "arguments": arguments, "waitMs": wait_ms, "why": why}
