"""A ceremony's clientDataJSON: built as a browser does, or read from a caller without being changed."""

import json
from dataclasses import dataclass
from typing import Any

from nightdesk.errors import Refusal
from nightdesk.passkeys.wire import one_line
from nightdesk.values import Json

LARGEST = 8192
UNNAMED_TOP = "a page that was not named"


@dataclass(frozen=True)
class ClientData:
    raw: bytes
    origin: str
    # The page that frames the ceremony, when that is another origin.
    framed_by: str | None


def build(type: str, challenge: str, origin: str, cross_origin: bool, top_origin: str | None) -> bytes:
    """Some sites compare the start of these bytes, so the order of the keys matters."""
    cross_origin = cross_origin or (top_origin or origin) != origin
    data: Json = {"type": type, "challenge": challenge, "origin": origin, "crossOrigin": cross_origin}
    if cross_origin and top_origin:
        data["topOrigin"] = top_origin
    return json.dumps(data, separators=(",", ":")).encode()


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(data := dict(pairs)) != len(pairs):
        raise ValueError("a key appears twice")
    return data


def read(raw: bytes) -> ClientData:
    try:
        if len(raw) > LARGEST:
            raise ValueError(f"it is over {LARGEST} bytes")
        data = json.loads(raw.decode(), object_pairs_hook=_without_repeats)
        if not isinstance(data, dict):
            raise ValueError("it is not one JSON object")
        if data.get("type") != "webauthn.get":
            raise ValueError('its type is not "webauthn.get"')
        if not isinstance(data.get("challenge"), str) or not data["challenge"]:
            raise ValueError("it has no challenge")
        if not isinstance(data.get("origin"), str) or not isinstance(data.get("topOrigin", ""), str):
            raise ValueError("its origin is not text")
    except (ValueError, RecursionError) as error:
        raise Refusal("invalid_request", f"clientDataJSON cannot be signed: {error}.", "clientDataJSON") from None
    top = data.get("topOrigin", data["origin"])
    framed = top != data["origin"] or data.get("crossOrigin") not in (None, False)
    return ClientData(
        raw, data["origin"], (one_line(data.get("topOrigin", ""))[:300] or UNNAMED_TOP) if framed else None
    )
