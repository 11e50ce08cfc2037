"""Bytes as text that is safe in an address."""

import base64


def encoded(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw, padded=False).decode()


def decoded(text: str) -> bytes:
    """Bytes have one spelling, but for the padding, which is optional."""
    try:
        return base64.b64decode(text, b"-_", padded="=" in text, ignorechars=b"", canonical=True)
    except ValueError:
        raise ValueError("expected base64url: letters, digits, - and _") from None
