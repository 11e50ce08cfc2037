"""Reducing a program's output to the text that a terminal would show at the end."""

import re

# ECMA-48: a control sequence, a control string such as a window title or hyperlink, or any other escape sequence.
CONTROL_FUNCTION = re.compile(
    r"\x1b\[(?P<parameters>[0-?]*)[ -/]*(?P<final>[@-~])"
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|\x1b[ -/]*[0-~]"
    r"|[\x00\x07\x08\r\x0e\x0f\x1b]"
)


class _Screen:
    """Tracks the cursor's row but not its column: text after a carriage return replaces the whole line."""

    def __init__(self) -> None:
        self.lines = [bytearray()]  # in UTF-8, because appending to a str copies it
        self._row = 0
        self._replaces_line = False

    def write_text(self, text: str) -> None:
        for index, segment in enumerate(text.split("\n")):
            if index:
                if self._row == len(self.lines) - 1:
                    self.lines.append(bytearray())
                self._move_cursor(1)
            if segment:
                if self._replaces_line:
                    self.lines[self._row], self._replaces_line = bytearray(), False
                self.lines[self._row] += segment.encode()

    def apply_control(self, control: re.Match[str]) -> None:
        parameters = control["parameters"] or ""
        count = int(parameters[:9]) if parameters.isdecimal() else 0
        match control["final"] or control[0]:
            case "\r":
                self._replaces_line = True
            case "G" if count <= 1:  # to the first column
                self._replaces_line = True
            case "\b":
                line = self.lines[self._row]
                while line and line.pop() & 0xC0 == 0x80:  # a continuation byte
                    pass
            case "A" | "F":
                self._move_cursor(-max(count, 1))
            case "B" | "E":
                self._move_cursor(max(count, 1))
            case "K" if count or self._replaces_line:  # erase in line
                self.lines[self._row].clear()
            case "J" if count == 0 and self._replaces_line:  # erase below
                self.lines[self._row :] = [bytearray()]

    def _move_cursor(self, row_offset: int) -> None:
        self._row, self._replaces_line = min(max(self._row + row_offset, 0), len(self.lines) - 1), True


def render_output(text: str) -> str:
    """Remove colour codes and other escape sequences, and keep only the last version of a redrawn line."""
    if not CONTROL_FUNCTION.search(text):
        return text
    screen, position = _Screen(), 0
    for control in CONTROL_FUNCTION.finditer(text):
        screen.write_text(text[position : control.start()])
        screen.apply_control(control)
        position = control.end()
    screen.write_text(text[position:])
    return b"\n".join(screen.lines).decode()


def get_tail(text: str, max_length: int) -> str:
    """At most the last `max_length` characters, starting at a line if one starts in them, under a truncation mark."""
    text = text.rstrip()
    if len(text) <= max_length:
        return text
    tail = text[-max_length:]
    return f"[Earlier output is left out.]\n{tail.partition('\n')[2] or tail}"
