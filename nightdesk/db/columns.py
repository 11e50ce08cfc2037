"""Column kinds that the tables share."""

from typing import Any

from sqlalchemy import JSON
from sqlmodel import Field


def json_column(**options: Any) -> Any:
    """A JSON value. A change made in place is not saved: assign a new value."""
    return Field(sa_type=JSON(none_as_null=True), **options)
