from datetime import datetime

from sqlalchemy import Index
from sqlmodel import Field

from nightdesk.db.columns import json_column
from nightdesk.db.rows import Row


class OAuthClient(Row, table=True):
    """An app that has registered itself. Anybody can, so nothing here is to be trusted."""

    __tablename__ = "oauth_client"
    __table_args__ = (Index("ix_oauth_client_unused", "allowed", "created_at"),)

    id: str = Field(primary_key=True)
    name: str
    redirect_uris: list[str] = json_column()
    secret_hash: str | None
    registered_from: str
    created_at: datetime
    # Whether an owner has ever let it in. Until then it may be pruned.
    allowed: bool = False


class OAuthCode(Row, table=True):
    __tablename__ = "oauth_code"

    hash: str = Field(primary_key=True)
    client_id: str
    grant_id: str
    redirect_uri: str
    challenge: str
    expires_at: datetime
    # The grant ends with the code, and gets this end when the code is redeemed.
    grant_ends_at: datetime
    used: bool = False


class RefreshToken(Row, table=True):
    """One that still works. A grant's tokens share a secret first half, by which a spent one is recognised."""

    __tablename__ = "oauth_refresh_token"

    hash: str = Field(primary_key=True)
    family_hash: str = Field(index=True)
    parent_hash: str | None
    grant_id: str
    # The access token that was issued with it.
    bearer_hash: str
    created_at: datetime
