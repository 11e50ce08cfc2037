"""Parsing a webhook's body by its Content-Type."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from nightdesk.charsets import decode_markup, decode_text
from nightdesk.errors import Refusal
from nightdesk.triggers.webhook import LARGEST_BODY
from nightdesk.values import Json, load_json

MULTIPART = "multipart/form-data"
MAX_PARTS = 1000
# In characters, each of at most 4 bytes. A file name holds 255 bytes.
MAX_FILE_NAME_LENGTH = 60


@dataclass(frozen=True)
class Body:
    value: Any
    # The content of each uploaded file, by its path relative to the workspace.
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass
class Part:
    headers: dict[bytes, bytes] = field(default_factory=dict)
    content: bytearray = field(default_factory=bytearray)


def parse_content_type(header: str) -> tuple[str, str | None]:
    """Return the media type, which is text/plain by default, and the charset label."""
    message = Message()
    message["content-type"] = header
    return message.get_content_type(), message.get_content_charset()


def parse_body(headers: Mapping[str, str], body: bytes, upload_directory: str) -> Body:
    """Parse JSON as its value, a form as an object and anything else as text. Raise Refusal if it is malformed."""
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal("invalid_request", "Send the body uncompressed, with no Content-Encoding.")
    media_type, charset = parse_content_type(headers.get("content-type", ""))
    if media_type == MULTIPART:
        return _parse_multipart(_split_multipart(headers["content-type"], body), charset, upload_directory)
    is_json = media_type.endswith(("/json", "+json"))
    decode = decode_markup if media_type.endswith(("/html", "/xml", "+xml")) else decode_text
    text = decode(body, None if is_json else charset)  # RFC 8259: JSON is UTF-8, and has no charset parameter
    if "\0" in text:
        raise Refusal("invalid_request", f"The body is binary. Send JSON, a form or text, or a file as {MULTIPART}.")
    # `curl -d` labels any body as a form.
    if text.strip() and (is_json or text.lstrip().startswith(("{", "["))):
        try:
            return Body(load_json(text))
        except ValueError as error:
            if is_json:
                raise Refusal("invalid_request", f"The body is not valid JSON in UTF-8: {error}.") from None
    if media_type == "application/x-www-form-urlencoded" and re.match(r"[^\s=]+=", text):
        return Body(_parse_form(body, charset))
    return Body(text)


def _group_fields(fields: Iterable[tuple[str, Any]]) -> Json:
    """Return the fields as an object. The values of a repeated name become a list."""
    grouped: dict[str, list[Any]] = {}
    for name, value in fields:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def _parse_form(body: bytes, charset: str | None) -> Json:
    # Latin-1 maps each byte to one character, which defers decoding until the percent escapes are resolved.
    fields = parse_qsl(body.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    label = dict(fields).get("_charset_", charset)
    return _group_fields(
        (decode_text(name.encode("latin-1"), label), decode_text(value.encode("latin-1"), label))
        for name, value in fields
    )


def _split_multipart(content_type: str, body: bytes) -> list[Part]:
    parts: list[Part] = []
    header_name, header_value, is_complete = bytearray(), bytearray(), False

    def begin_part() -> None:
        if len(parts) == MAX_PARTS:
            raise Refusal("too_large", f"A {MULTIPART} body can have at most {MAX_PARTS:,} parts.")
        parts.append(Part())

    def end_header() -> None:
        parts[-1].headers[bytes(header_name).lower()] = bytes(header_value)
        header_name.clear()
        header_value.clear()

    def end_body() -> None:
        nonlocal is_complete
        is_complete = True

    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise Refusal("invalid_request", f"The Content-Type {MULTIPART} has no boundary parameter.")
    try:
        MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_field": lambda data, start, end: header_name.extend(data[start:end]),
                "on_header_value": lambda data, start, end: header_value.extend(data[start:end]),
                "on_header_end": end_header,
                "on_part_data": lambda data, start, end: parts[-1].content.extend(data[start:end]),
                "on_end": end_body,
            },
        ).write(body)
    except FormParserError as error:
        raise Refusal("invalid_request", f"The body is not valid {MULTIPART}: {error}.") from None
    if not is_complete:
        raise Refusal("invalid_request", f"The {MULTIPART} body ends before its closing boundary.")
    return parts


def _parse_multipart(parts: list[Part], charset: str | None, upload_directory: str) -> Body:
    """A file's field has its `filename`, `content_type`, `size` and `path` as its value."""
    dispositions = [parse_options_header(part.headers.get(b"content-disposition"))[1] for part in parts]
    names = [decode_text(disposition.get(b"name", b"")) for disposition in dispositions]
    default_charset, field_charsets = _find_charsets(dict(zip(names, parts, strict=True)))
    fields: list[tuple[str, Any]] = []
    files: dict[str, bytes] = {}
    text_size = 0
    for name, disposition, part in zip(names, dispositions, parts, strict=True):
        content, filename = bytes(part.content), decode_text(disposition.get(b"filename", b""))
        media_type, part_charset = parse_content_type(decode_text(part.headers.get(b"content-type", b"")))
        if filename or (content and media_type == "application/octet-stream"):
            path = f"{upload_directory}/{_sanitize_file_name(filename or name)}"
            if path in files:  # a sanitized name has no "~", so this one is unique
                path = f"{upload_directory}/{len(files) + 1}~{_sanitize_file_name(filename or name)}"
            files[path] = content
            fields.append(
                (name, {"filename": filename, "content_type": media_type, "size": len(content), "path": path})
            )
            text_size += len(name) + len(filename) + len(media_type)
        else:
            label = part_charset or field_charsets.get(name) or default_charset or charset
            fields.append((name, decode_text(content, label)))
            text_size += len(name) + len(content)
        if text_size > LARGEST_BODY:
            raise Refusal("too_large", f"The fields other than files can hold at most {LARGEST_BODY >> 20} MB.")
    return Body(_group_fields(fields), files)


def _find_charsets(parts: dict[str, Part]) -> tuple[str | None, dict[str, str]]:
    """Return the label in RFC 7578's `_charset_` field, and the labels by field name in SendGrid's `charsets`."""
    default_charset = decode_text(bytes(parts["_charset_"].content[:100])) if "_charset_" in parts else None
    with suppress(KeyError, ValueError):
        if isinstance(labels := load_json(bytes(parts["charsets"].content[:LARGEST_BODY])), dict):
            return default_charset, {name: label for name, label in labels.items() if isinstance(label, str)}
    return default_charset, {}


def _sanitize_file_name(filename: str) -> str:
    """Return one path component that needs no shell quoting, and is neither hidden nor an option."""
    base_name = re.split(r"[/\\]", filename)[-1]
    return re.sub(r"[^\w.-]", "_", base_name)[-MAX_FILE_NAME_LENGTH:].lstrip(".-") or "file"
