"""Presenting a failed run's answer beside its error. The CLI uses it too, so it imports nothing slow."""


def remove_repeated_error(answer: str, error: str) -> str:
    """The part of `answer` that `error` does not already hold. A failed command's answer is its error."""
    stripped_answer, stripped_error = answer.strip(), error.strip()
    if stripped_error.startswith(stripped_answer) or stripped_error.endswith(stripped_answer):
        return ""
    remainder = stripped_answer.removesuffix(stripped_error).removeprefix(stripped_error)
    return answer if remainder == stripped_answer else remainder.strip("\r\n")
