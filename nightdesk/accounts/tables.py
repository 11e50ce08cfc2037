from datetime import datetime
from typing import Any

from sqlmodel import Field

from nightdesk.db.columns import json_column
from nightdesk.db.rows import Row


class User(Row, table=True):
    __tablename__ = "account"

    id: str = Field(primary_key=True)
    email: str | None = None
    roles: list[str] = json_column()
    enabled: bool = True
    token_hash: str = Field(unique=True)
    # The hash of NIGHTDESK_ADMIN_TOKEN when it was last applied, so that a restart does not undo a token change.
    preset_hash: str | None = None
    command_seq: int = 0
    daily_tokens: int | None = None
    # The extra folders that the user's runs get unless they name their own.
    workspace: dict[str, Any] | None = json_column(default=None)
    created_at: datetime

    @property
    def admin(self) -> bool:
        return "admin" in self.roles


class SignIn(Row, table=True):
    """A browser's session, or a single-use link that opens one. Only the secret's hash is stored."""

    __tablename__ = "sign_in"

    secret_hash: str = Field(primary_key=True)
    kind: str
    user_id: str = Field(index=True)
    # The user's token when it was made: changing the token ends it.
    token_hash: str
    expires_at: datetime = Field(index=True)
    # Whether the session's cookie outlasts the browser process.
    remembered: bool = False
    # Set on a setup link, and on the session that it opens: until then it may register the user's first passkey.
    setup_until: datetime | None = None


class OwnerKey(Row, table=True):
    """The public half of a passkey with which a user confirms what they do in the console."""

    __tablename__ = "owner_key"

    id: str = Field(primary_key=True)
    user_id: str = Field(index=True)
    name: str
    rp_id: str
    public_key: bytes
    sign_count: int = 0
    transports: list[str] = json_column(default_factory=list)
    created_at: datetime
    last_used_at: datetime | None = None


class Challenge(Row, table=True):
    """Good for one passkey check."""

    __tablename__ = "owner_challenge"

    id: str = Field(primary_key=True)
    user_id: str = Field(index=True)
    # The digest of the session and of what it is about to do.
    purpose: str
    expires_at: datetime = Field(index=True)
