from datetime import datetime
from typing import Any

from sqlalchemy import UniqueConstraint
from sqlmodel import Field

from nightdesk.db.columns import json_column
from nightdesk.db.rows import Row

EVERYONE = ""


class Draft(Row, table=True):
    """A VisualFlow document that its owner can still edit."""

    id: str = Field(primary_key=True)
    user_id: str = Field(index=True)
    created_at: datetime
    updated_at: datetime
    document: dict[str, Any] = json_column()


class Bundle(Row, table=True):
    """One published version. `key` is a digest of its owner and content, so what a key names never changes."""

    __table_args__ = (UniqueConstraint("owner", "bundle_id", "version", name="uq_bundle_version"),)

    key: str = Field(primary_key=True)
    # A user's id, or EVERYONE for an admin's bundle, a built-in one or one from the flows folder.
    owner: str
    bundle_id: str
    version: str
    source: str
    in_use: bool = False
    # Its file has left the flows folder. It serves only what pinned it before.
    withdrawn: bool = False
    created_at: datetime
    manifest: dict[str, Any] = json_column()

    @property
    def ref(self) -> str:
        return f"{self.bundle_id}@{self.version}"


class SkippedFile(Row, table=True):
    """A file in the flows folder that could not be loaded at the last start."""

    __tablename__ = "skipped_file"

    name: str = Field(primary_key=True)
    reason: str


class BundleFlow(Row, table=True):
    __tablename__ = "bundle_flow"

    bundle_key: str = Field(primary_key=True)
    flow_id: str = Field(primary_key=True)
    document: dict[str, Any] = json_column()
