import pytest

from nightdesk.tools.terminal_output import get_tail, render_output


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        pytest.param("a\tb é\n\n", "a\tb é\n\n", id="plain text"),
        pytest.param("\x1b[1;31mERROR\x1b[0m\x1b(B: \x1b[38:5:9mfull\x1b[m\x1b[K\n", "ERROR: full\n", id="colours"),
        pytest.param("a\r\nb\r\r\n", "a\nb\n", id="CRLF"),
        pytest.param("start\n 1%\r 50%\r100%\nend", "start\n100%\nend", id="carriage return"),
        pytest.param("1%\r100%\r", "100%", id="trailing carriage return"),
        pytest.param("working\r\x1b[K", "", id="erased line"),
        pytest.param("\x1b[?25lone\x1b[2K\x1b[1Gtwo\x1b[?25h", "two", id="column reset"),
        pytest.param("wait ◐\b◓\bdone", "wait done", id="backspace"),
        pytest.param("a 0%\nb 0%\n\x1b[2A\x1b[2Ka ok\r\x1b[2Bend", "a ok\nb 0%\nend", id="cursor movement"),
        pytest.param("log\na 0%\nb 0%\n\x1b[2F\x1b[Jdone\n", "log\ndone\n", id="erased block"),
        pytest.param("\x1b]0;title\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\", "link", id="title and hyperlink"),
        pytest.param("a\nb\x1b[2J\x1b[Hc", "a\nbc", id="clearing the screen loses no text"),
        pytest.param("\b\x1b[" + "9" * 5000 + "Aa\x1b", "a", id="out of range and truncated sequences"),
    ],
)
def test_output_is_rendered_without_control_functions(output, expected):
    assert render_output(output) == expected


def test_a_tail_starts_at_a_line_and_is_marked():
    assert get_tail("12500\n67890\nend\n", 12) == "[Earlier output is left out.]\n67890\nend"
    assert get_tail("x" * 20 + "end", 5) == "[Earlier output is left out.]\nxxend"
    assert get_tail("short\n", 5) == "short"
