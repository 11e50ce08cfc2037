"""Decoding bytes as text. Charset labels mean what the WHATWG Encoding standard says."""

import codecs
import re
from contextlib import suppress
from io import TextIOWrapper
from typing import BinaryIO

import webencodings  # type: ignore[import-untyped]

# Python codecs by WHATWG encoding name or by label, where webencodings has no codec or one with fewer characters.
PYTHON_CODECS = {
    "gbk": "gb18030",
    "iso-2022-jp": "iso2022_jp_ext",
    # Browsers do not decode these, but mail programs send them.
    "unicode-1-1-utf-7": "utf-7",
    **{label: label for label in ("utf-7", "iso-2022-kr", "hz-gb-2312", "latin-1")},
    **{label: label for label in ("cp437", "ibm437", "cp850", "ibm850", "cp932", "cp936", "cp949", "cp950")},
}
ERROR_HANDLER = "nightdesk-escape"
# Matches a comment too, so that a declaration inside one is skipped.
DECLARED_CHARSET = re.compile(
    rb"""<!--.*?(?:-->|\Z)|<(?:meta\s[^<>]*charset|\?xml\s[^<>]*encoding)\s*=\s*["']?([\w-]+)""",
    re.IGNORECASE | re.DOTALL,
)
DECLARATION_SEARCH_BYTES = 16_384


def decode_text(data: bytes, label: str | None = None) -> str:
    r"""Decode by the byte order mark, else by `label`. A missing or unknown label means UTF-8.

    An invalid byte becomes an escape such as `\xf7`, not U+FFFD, so that different bytes stay different text.
    """
    text: str = webencodings.decode(data, _find_encoding(label) or webencodings.UTF8, ERROR_HANDLER)[0]
    return text


def decode_markup(data: bytes, label: str | None = None) -> str:
    """Decode HTML or XML. The document's own charset declaration applies when `label` is missing or unknown."""
    if _find_encoding(label) is None:
        matches = DECLARED_CHARSET.finditer(data[:DECLARATION_SEARCH_BYTES])
        label = next((match[1].decode() for match in matches if match[1]), None)
        # A declaration that is legible as ASCII is not in UTF-16.
        if (declared := _find_encoding(label)) and declared.name.startswith("utf-16"):
            label = None
    return decode_text(data, label)


def open_text(file: BinaryIO) -> TextIOWrapper:
    """Wrap a seekable `file` so that it reads as `decode_text` decodes it, with its line endings unchanged."""
    has_utf16_bom = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    file.seek(0)
    return TextIOWrapper(file, "utf-16" if has_utf16_bom else "utf-8-sig", ERROR_HANDLER, newline="\n")


def _find_encoding(label: str | None) -> webencodings.Encoding | None:
    if not label or not label.isascii():
        return None
    encoding = webencodings.lookup(label)
    name = encoding.name if encoding and encoding.name != "replacement" else label.strip().lower()
    if name in PYTHON_CODECS:
        return webencodings.Encoding(name, codecs.lookup(PYTHON_CODECS[name]))
    return encoding if encoding and encoding.name == name else None


def _handle_decode_error(error: UnicodeError) -> tuple[str | bytes, int]:
    """Decode the characters that WHATWG has and Python's codecs lack, and escape every other invalid byte."""
    assert isinstance(error, UnicodeDecodeError)
    pair = error.object[error.start : error.start + 2]
    if error.encoding == "gb18030" and pair[0] == 0x80:
        return "€", error.start + 1
    if error.encoding == "big5hkscs":
        with suppress(UnicodeDecodeError):
            return pair.decode("cp950"), error.start + 2
    first_byte = {"euc_jp": 0xA1, "iso2022_jp_ext": 0x21}.get(error.encoding)
    if first_byte and len(pair) == 2 and all(0 <= byte - first_byte < 94 for byte in pair):
        # Only cp932 has the vendor extensions to JIS X 0208, such as ①. This is WHATWG's pointer-to-Shift_JIS formula.
        lead, trail = divmod((pair[0] - first_byte) * 94 + pair[1] - first_byte, 188)
        shift_jis = bytes([lead + (0x81 if lead < 0x1F else 0xC1), trail + (0x40 if trail < 0x3F else 0x41)])
        with suppress(UnicodeDecodeError):
            return shift_jis.decode("cp932"), error.start + 2
    return codecs.backslashreplace_errors(error)


codecs.register_error(ERROR_HANDLER, _handle_decode_error)
