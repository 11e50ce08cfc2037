"""A message as a run is given it. A part that is malformed is read as far as it can be."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email import message_from_bytes
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import getaddresses

from nightdesk.charsets import decode_markup, decode_text
from nightdesk.headers import header_date
from nightdesk.mail.account import OWN_HEADER
from nightdesk.mail.addresses import plain
from nightdesk.tools.readable import extract_mail_text, is_blank
from nightdesk.values import Json, digest

LONGEST_TEXT = 16_000
LONGEST_HTML = 32_000
LONGEST_HEADER = 1000
MOST_LISTED = 50
# Parts that a reader does not show as attachments.
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
# Adjacent RFC 2047 encoded words, which are decoded together because one character may span two of them.
_ENCODED_WORD = r"=\?[^?\s]*+\?[bBqQ]\?[ ->@-~]*+\?="
_ENCODED_WORDS = re.compile(rf"{_ENCODED_WORD}(?:\s*+{_ENCODED_WORD})*+")


@dataclass(frozen=True)
class Parsed:
    fields: Json
    # Everyone in To and Cc.
    recipients: set[str]
    sent_at: datetime | None
    automatic: bool
    mark: str
    # The text/plain body, so that `key` does not depend on how HTML is rendered.
    plain_text: str

    def key(self, arrived: datetime) -> str:
        """The same under any UID. Careless senders reuse a Message-ID, or give none."""
        identity = self.fields["message_id"] or arrived.isoformat()
        headers = (self.fields[name] for name in ("date", "from", "to", "subject"))
        return digest([identity, *headers, self.plain_text or self.fields["body_text"]])


def parse(raw: bytes, *, cut: bool = False) -> Parsed:
    """`cut` says that `raw` is only the message's start."""
    try:
        message = message_from_bytes(raw)
        parts, text = _leaves(message), _render_body(message)
    except RecursionError, ValueError, TypeError, LookupError:
        message, parts, text, cut = BytesHeaderParser().parsebytes(raw), [], "", True
    attached = [part for part in parts if _is_attached(part)]
    html = _body(parts, "text/html")
    sent_at = header_date(_raw(message, "date"))
    fields = {
        "message_id": _words(_raw(message, "message-id")),
        "from": _words(_raw(message, "from")),
        "from_address": _sender(message),
        "to": _words(_raw(message, "to")),
        "cc": _words(_raw(message, "cc")),
        "subject": _words(_raw(message, "subject")),
        "date": sent_at and sent_at.isoformat(),
        "body_text": text[:LONGEST_TEXT],
        "body_html": html[:LONGEST_HTML],
        "attachments": [_attachment(part) for part in attached[:MOST_LISTED]],
        "truncated": cut or len(text) > LONGEST_TEXT,
    }
    automatic = re.split(r"[\s;(]", _raw(message, "auto-submitted").lower())[0] not in ("", "no")
    recipients = {*_addresses(message, "to"), *_addresses(message, "cc")}
    return Parsed(
        fields,
        recipients,
        sent_at,
        automatic,
        _raw(message, OWN_HEADER.lower()),
        _body(parts, "text/plain")[:LONGEST_TEXT],
    )


def _storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()


def _raw(message: Message, name: str) -> str:
    """Unfolded, with encoded words still encoded."""
    value = ", ".join(str(value) for key, value in message.raw_items() if key.lower() == name)
    return " ".join(decode_text(value[: 50 * LONGEST_HEADER].encode(errors="surrogateescape")).split())


def _words(raw: str) -> str:
    text = _ENCODED_WORDS.sub(_decode_encoded_words, raw[: 4 * LONGEST_HEADER])
    return " ".join(_storable(text).split())[:LONGEST_HEADER]


def _decode_encoded_words(match: re.Match[str]) -> str:
    try:
        words = decode_header(match[0])
    except HeaderParseError, ValueError:
        return match[0]
    # RFC 2231 allows a language after the label, as in "utf-8*en".
    return "".join(
        decode_text(word, (label or "").partition("*")[0]) if isinstance(word, bytes) else word for word, label in words
    )


def _sender(message: Message) -> str:
    """Many a From breaks the rules. It is then read only if it leaves no doubt which address is meant."""
    if well_formed := _addresses(message, "from", strict=True):
        return well_formed[0]
    found = set(_addresses(message, "from"))
    return found.pop() if len(found) == 1 else ""


def _addresses(message: Message, name: str, *, strict: bool = False) -> list[str]:
    """Read before any word is decoded, so that a display name cannot pass for an address."""
    found = []
    with suppress(RecursionError):
        for _, address in getaddresses([_raw(message, name)], strict=strict):
            try:
                found.append(plain(address))
            except ValueError:
                found += [_storable(address).lower()[:254]] if "@" in address else []
    return found


def _leaves(part: Message) -> list[Message]:
    """A forwarded message is one part."""
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        return [leaf for inner in part.get_payload() if isinstance(inner, Message) for leaf in _leaves(inner)]
    return [part]


def _filename(part: Message) -> str:
    """From a copy whose headers are decoded, since a name in raw UTF-8 would otherwise be lost."""
    copy = Message()
    for header in ("content-type", "content-disposition"):
        copy[header] = _raw(part, header)[: 4 * LONGEST_HEADER]
    with suppress(ValueError, LookupError, TypeError):
        name = copy.get_param("filename", "", "content-disposition") or copy.get_param("name", "")
        if isinstance(name, tuple):  # RFC 2231: the label, the language, and the bytes as Latin-1
            name = decode_text(name[2].encode("raw-unicode-escape"), name[0])
        return _words(name)[:255]
    return ""


def _is_attached(part: Message) -> bool:
    """A logo that the HTML shows by its Content-ID is not."""
    kind = part.get_content_type()
    if kind in _SIGNATURES:
        return False
    if part.get_content_disposition() == "attachment":
        return True
    if kind.startswith("image/") and "content-id" in part:
        return False
    return bool(_filename(part)) or not kind.startswith(("text/", "multipart/"))


def _content(part: Message) -> bytes:
    with suppress(ValueError, LookupError):
        if _raw(part, "content-transfer-encoding").lower() == "base64" and isinstance(text := part.get_payload(), str):
            part.set_payload(text.partition("=")[0])  # a list's footer may follow the padding
        if isinstance(content := part.get_payload(decode=True), bytes):
            return content
    return b""


def _body(parts: list[Message], kind: str) -> str:
    """A multipart whose boundary is missing is read as text."""
    kinds = (kind, "multipart/") if kind == "text/plain" else kind
    texts = [_text(part) for part in parts if part.get_content_type().startswith(kinds) and not _is_attached(part)]
    return _storable("\n".join(texts)).replace("\r\n", "\n").strip()


def _render_body(message: Message) -> str:
    """Return the text that a mail client shows. Link addresses are left out when they would displace text."""
    text = _render_part(message, include_links=True)
    if len(text) > LONGEST_TEXT:
        text = _render_part(message, include_links=False)
    return _storable(text).replace("\r\n", "\n").strip()


def _render_part(part: Message, *, include_links: bool) -> str:
    content_type = part.get_content_type()
    if content_type.startswith("multipart/") and part.is_multipart():
        children = [child for child in part.get_payload() if isinstance(child, Message)]
        if content_type != "multipart/alternative":
            return "\n".join(filter(None, [_render_part(child, include_links=include_links) for child in children]))
        # A client shows HTML if it can, else the last alternative that it supports.
        for child in sorted(children, key=lambda child: child.get_content_type() != "text/plain")[::-1]:
            if not is_blank(text := _render_part(child, include_links=include_links)):
                return text
        return ""
    if content_type == "message/rfc822" and part.get_content_disposition() != "attachment" and part.is_multipart():
        forwarded = part.get_payload(0)
        if isinstance(forwarded, Message) and "from" in forwarded:
            headers = (f"{name}: {_words(_raw(forwarded, name.lower()))}" for name in ("From", "Subject"))
            return "\n".join([*headers, _render_part(forwarded, include_links=include_links)])
    if _is_attached(part):
        return ""
    if content_type == "text/html":
        return extract_mail_text(_text(part), LONGEST_TEXT, include_links=include_links)
    return _text(part) if content_type.startswith(("text/plain", "multipart/")) else ""


def _text(part: Message) -> str:
    try:
        charset = part.get_content_charset()
    except ValueError, TypeError:
        charset = None
    return (decode_markup if part.get_content_type() == "text/html" else decode_text)(_content(part), charset)


def _attachment(part: Message) -> Json:
    kind = _storable(part.get_content_type())[:100]
    return {"filename": _filename(part), "content_type": kind, "size": len(_content(part))}
