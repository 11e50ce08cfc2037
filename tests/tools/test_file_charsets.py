import asyncio

import pytest

from nightdesk.tools.catalog import TOOLS


def call_tool(context, name, **arguments):
    return asyncio.run(TOOLS[name].run(context, arguments))


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_file_with_a_byte_order_mark_is_read_and_searched(context, root, codec):
    (root / "stock.csv").write_bytes("чай;есть\r\ncoffee;нету\r\n".encode(codec))
    assert call_tool(context, "read_file", file_path="stock.csv", start_line=2) == "coffee;нету\r\n"
    assert call_tool(context, "search_files", pattern="^чай") == "stock.csv:1:чай;есть"


def test_invalid_bytes_are_read_as_escapes(context, root):
    (root / "menu.txt").write_bytes(b"caf\xe9")
    assert call_tool(context, "read_file", file_path="menu.txt") == r"caf\xe9"
