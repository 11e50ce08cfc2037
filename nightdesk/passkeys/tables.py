from datetime import datetime
from typing import Any

from sqlalchemy import Index, event, text
from sqlmodel import Field

from nightdesk.db.columns import json_column
from nightdesk.db.rows import Row
from nightdesk.values import folded


class Credential(Row, table=True):
    """One passkey, which agents know as a connector. Its private key is in the vault."""

    __table_args__ = (Index("ix_credential_newest", "user_id", "enrolled_at", "id"),)

    id: str = Field(primary_key=True)
    user_id: str
    rp_id: str
    origin: str
    signin_url: str | None = None
    user_name: str
    display_name: str | None = None
    user_handle: str | None = None
    label: str | None = None
    subject_id: str | None = Field(default=None, index=True)
    algorithm: int
    # The BE and BS bits as they were enrolled. A site may lock its user out if BE changes.
    backup_flags: int
    status: str = "active"
    # Whether the site is known to have accepted it: from its enroller, its owner or a verified sign-in.
    confirmed: bool = False
    # When the site rejected its latest sign-in. None after a later confirmation.
    rejected_at: datetime | None = None
    # The folded site, account and label. It is set on each insert and update.
    search_key: str = ""
    enrolled_via: str
    enrolled_by: str | None = None
    enrolled_at: datetime
    last_used_at: datetime | None = None
    # Until then it signs without asking: for one grant, or for all when the owner opened it so.
    window_until: datetime | None = None
    window_grant: str | None = None
    # Whether a page of the site could reach this server, when last seen.
    shim_works: bool | None = None
    # The grant that wrote the notes, and alone sees them, until the owner saves them.
    notes_by: str | None = None
    notes: str = ""
    site_notes: str = ""
    # The last hour's signatures, as [time, fingerprint, who approved]. They serve the rate limit and lost replies.
    recent: list[list[Any]] = json_column(default_factory=list)

    @property
    def secret_name(self) -> str:
        return f"passkey/{self.user_id}/{self.id}/{self.rp_id}"


def build_search_key(rp_id: str, user_name: str, display_name: str | None, label: str | None) -> str:
    unicode_labels = (
        part[4:].encode().decode("punycode", "ignore") if part.startswith("xn--") else part for part in rp_id.split(".")
    )
    names = dict.fromkeys((rp_id, ".".join(unicode_labels), user_name, display_name, label))
    return folded(" ".join(filter(None, names)))


@event.listens_for(Credential, "before_insert")
@event.listens_for(Credential, "before_update")
def _set_search_key(_mapper: object, _connection: object, row: Credential) -> None:
    row.search_key = build_search_key(row.rp_id, row.user_name, row.display_name, row.label)


class Grant(Row, table=True):
    """What an owner lets one agent do. It outlasts the rotation of its keys."""

    __tablename__ = "access_grant"

    id: str = Field(primary_key=True)
    user_id: str = Field(index=True)
    name: str
    # "key", "oauth" or "automation".
    kind: str
    scopes: list[str] = json_column()
    cover_enrolled: bool
    # The longest window that it may open on a passkey that it enrols.
    window_days: int
    key_days: int
    # The OAuth client or the automation that it is for.
    holder_id: str | None = Field(default=None, index=True)
    created_at: datetime
    ends_at: datetime
    revoked_at: datetime | None = None
    last_audit_at: datetime | None = None
    # The time of its first request in the latest minute that had one.
    last_request_at: datetime | None = None


class Coverage(Row, table=True):
    __table_args__ = (Index("ix_coverage_by_site", "grant_id", "covers", "rp_id", "credential_id"),)

    grant_id: str = Field(primary_key=True)
    credential_id: str = Field(primary_key=True, index=True)
    rp_id: str
    # It may see the passkey and sign with it; it may revoke it.
    covers: bool = True
    manages: bool = False


class Bearer(Row, table=True):
    """An API key, an automation token or an OAuth access token. Only its hash is stored."""

    hash: str = Field(primary_key=True)
    id: str = Field(unique=True)
    grant_id: str = Field(index=True)
    prefix: str
    created_at: datetime
    expires_at: datetime
    rotated: bool = False


class Subject(Row, table=True):
    __table_args__ = (
        Index("ix_subject_external", "user_id", "external_id", unique=True),
        Index("ix_subject_newest", "user_id", "created_at", "id"),
    )

    id: str = Field(primary_key=True)
    user_id: str
    external_id: str
    label: str | None = None
    status: str = "active"
    created_by: str
    created_at: datetime
    consent_at: datetime
    consent_ip_hash: str | None = None
    consent_agent_hash: str | None = None
    consent_text: str


class Ticket(Row, table=True):
    """One ceremony that a page may carry out. Only the ticket's hash is stored."""

    __table_args__ = (Index("ix_ticket_open", "grant_id", "status", "expires_at"),)

    hash: str = Field(primary_key=True)
    kind: str
    user_id: str
    # None when the owner enrols from the console.
    grant_id: str | None
    credential_id: str | None = Field(default=None, index=True)
    status: str = "unused"
    # The hash of the client data that it was first shown with.
    pin: str | None = None
    approval_id: str | None = None
    expires_at: datetime = Field(index=True)
    # The arguments that it was minted with, and why it was denied.
    asked: dict[str, Any] = json_column()
    verdict: dict[str, str] | None = json_column(default=None)


class Approval(Row, table=True):
    """One question to the owner, about one signature."""

    __table_args__ = (
        Index("ix_approval_question", "grant_id", "credential_id", "pin", unique=True),
        Index("ix_approval_by_grant", "grant_id", "created_at"),
        Index("ix_approval_open", "user_id", "status", "expires_at"),
    )

    id: str = Field(primary_key=True)
    user_id: str
    grant_id: str
    credential_id: str
    # The hash of the exact client data. None once the same bytes may be asked about afresh.
    pin: str | None
    ticket_hash: str | None = None
    subject_id: str | None = None
    run_id: str | None = None
    account: str | None = None
    rp_id: str
    origin: str
    top_origin: str | None = None
    reason: str = ""
    # "pending", then "approved" and "used", or "denied", "timeout" or "cancelled".
    status: str = "pending"
    created_at: datetime
    expires_at: datetime
    decided_at: datetime | None = None


class Note(Row, table=True):
    """What an agent wrote about a site. Only it and the owner see it."""

    __table_args__ = (Index("ix_note_by_author", "grant_id", "rp_id"), Index("ix_note_by_site", "user_id", "rp_id"))

    id: str = Field(primary_key=True)
    user_id: str
    grant_id: str
    rp_id: str
    kind: str
    created_at: datetime
    text: str


_BOUND = text("subject_id IS NOT NULL")


class AuditRow(Row, table=True):
    __tablename__ = "audit"
    __table_args__ = (
        Index("ix_audit_by_grant", "grant_id", "at"),
        Index("ix_audit_by_owner", "user_id", "seq"),
        Index("ix_audit_by_credential", "credential_id", "grant_id", "at"),
        Index("ix_audit_of_credential", "credential_id", "seq"),
        Index("ix_audit_by_subject", "subject_id", "grant_id", "at", sqlite_where=_BOUND, postgresql_where=_BOUND),
    )

    seq: int | None = Field(default=None, primary_key=True)
    user_id: str
    # The actor: a grant, or else a named administrator, or else the owner.
    grant_id: str | None = None
    administrator: str | None = None
    at: datetime
    action: str
    verdict: str
    reason: str
    # If `reason` names an automation: its id, and `reason` with a placeholder for its title, which can change.
    automation_id: str | None = None
    reason_template: str | None = None
    approved_by: str | None = None
    rp_id: str | None = None
    origin: str | None = None
    credential_id: str | None = None
    subject_id: str | None = None
    request_id: str
