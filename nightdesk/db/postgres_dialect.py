"""SQLAlchemy's PostgreSQL dialect, changed to give SQLite's answers, so that no table or query knows the difference.

Integers have 64 bits. Text sorts by code point, and LIKE ignores the case of ASCII letters. NUL, which PostgreSQL can
neither store in text nor read out of JSON, is stored as U+0001 U+0001, and U+0001 as U+0001 U+0002.
That keeps the order.
"""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Integer, String
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGDDLCompiler, PGTypeCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg, PGDialect_psycopg

from nightdesk.db.backend import json_text

DRIVER = "postgresql+nightdesk"
# An escaped backslash is matched too, so that what follows one is not taken for an escape.
_IN_JSON = {r"\\": r"\\", r"\u0000": r"\u0001\u0001", r"\u0001": r"\u0001\u0002"}


def _replacer(pairs: dict[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, pairs)))
    return lambda text: pattern.sub(lambda found: pairs[found[0]], text)


_escape_json = _replacer(_IN_JSON)
_unescape_json = _replacer({stored: plain for plain, stored in _IN_JSON.items()})
_unescape_text = _replacer({"\1\1": "\0", "\1\2": "\1"})


def store_json(value: Any) -> str:
    text = json_text(value)
    return _escape_json(text) if r"\u000" in text else text


def load_json(data: bytes) -> Any:
    return from_json(_unescape_json(data.decode()) if rb"\u0001" in data else data)


class _Text(String):
    render_bind_cast = True

    def bind_processor(self, dialect: Any) -> Callable[[Any], Any]:
        return lambda text: text.replace("\1", "\1\2").replace("\0", "\1\1") if isinstance(text, str) else text

    def result_processor(self, dialect: Any, coltype: object) -> Callable[[Any], Any]:
        return lambda text: _unescape_text(text) if isinstance(text, str) and "\1" in text else text


class _Number(Integer):
    """Sent with no cast to 32 bits: psycopg chooses a type that holds the value."""


class _Types(PGTypeCompiler):
    def visit_integer(self, type_: Any, **options: Any) -> str:
        return "BIGINT"


class _Tables(PGDDLCompiler):
    def get_column_specification(self, column: Any, **options: Any) -> str:
        plain: str = super().get_column_specification(column, **options)  # type: ignore[no-untyped-call]
        return re.sub(r" VARCHAR(\(\d+\))?", r'\g<0> COLLATE "C"', plain).replace(" SERIAL", " BIGSERIAL")


class _Statements(PGCompiler_psycopg):
    visit_like_op_binary = PGCompiler_psycopg.visit_ilike_op_binary
    visit_not_like_op_binary = PGCompiler_psycopg.visit_not_ilike_op_binary


class Dialect(PGDialect_psycopg):
    supports_statement_cache = True
    colspecs = {**PGDialect_psycopg.colspecs, String: _Text, Integer: _Number}  # noqa: RUF012
    type_compiler_cls = _Types
    ddl_compiler = _Tables
    statement_compiler = _Statements


registry.register(DRIVER.replace("+", "."), __name__, Dialect.__name__)
