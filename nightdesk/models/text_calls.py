"""Detecting a tool call that a model wrote as text. Such text is never parsed or executed."""

import re
from collections.abc import Collection

# The call delimiters in the chat templates of Qwen, Hermes, Llama, Mistral, DeepSeek, Gemma, Kimi and gpt-oss.
CALL_DELIMITER = (
    r"<\|?tool_calls?(?:_section)?(?:_begin|_start)?\|?>|<function[=_ >]|<\|python_tag\|>|\[TOOL_CALLS\]"
    r"|<\uff5ctool\u2581call|<start_function_call>|<invoke name=|```tool_(?:code|call)|<\|channel\|>commentary to="
)
DELIMITER_AT_LINE_START = re.compile(rf"^[ \t]*(?:{CALL_DELIMITER})", re.MULTILINE)
CODE_BLOCK = re.compile(r"^```(?!tool_)[^\n]*\n.*?(?:^```|\Z)", re.MULTILINE | re.DOTALL)
NAME_KEY = r"(?:(?:tool_|function_|recipient_)?name|tool|function|action)"
ARGUMENTS_KEY = re.compile(r"""["'](?:arguments|parameters|params|args|input|(?:action|tool)_(?:input|args))["']\s*:""")


def find_text_calls(text: str, tool_names: Collection[str]) -> set[str]:
    """The `tool_names` that `text` has in the syntax of a call. A name that is only mentioned does not count."""
    if not tool_names:
        return set()
    name = rf"(?<![\w-])({'|'.join(map(re.escape, tool_names))})(?![\w-])"
    patterns = [
        rf"(?:{CALL_DELIMITER})[^`]{{0,80}}?{name}",
        rf"^[ \t]*(?:\[|print\()?(?:functions\.|default_api\.)?{name}[ \t]*(?:\(\s*(?:\w+\s*=|[\"'{{)])|\{{\s*\")",
        rf"^[ \t]*(?:Action:[ \t]*|<){name}",
        rf'^\{{\s*"{name}"\s*:\s*\{{',
    ]
    if ARGUMENTS_KEY.search(text):
        patterns.append(rf"""["']{NAME_KEY}["']\s*:\s*["'](?:functions\.)?{name}["']""")
    return {match[1] for pattern in patterns for match in re.finditer(pattern, text, re.MULTILINE)}


def has_call_delimiter(text: str) -> bool:
    """Whether a line outside a code block starts a call, whichever tool it names."""
    return bool(DELIMITER_AT_LINE_START.search(CODE_BLOCK.sub("", text)))
