"""Secrets that the server must read back, each encrypted with AES-GCM under a master key that the database never holds.

A secret is named `<kind>/<id>`. The name is its associated data, so a value copied to another row does not open.
"""

import base64
import binascii
import hashlib
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import bindparam, delete
from sqlmodel import Session, col, select

from nightdesk.db.database import Database
from nightdesk.db.tables import Secret
from nightdesk.durable_files import write_private_file
from nightdesk.errors import Refusal, StartupError
from nightdesk.presence import is_there
from nightdesk.settings import Settings

# Its row says which master key is current. Its value keys the hashes of personal data, and outlasts rotations.
ANCHOR = "server"
NONCE_BYTES = 12
BATCH = 1000
# A server that waits to write tries again at least this often, in seconds.
BETWEEN_BATCHES = 0.1
_SEALED = select(Secret.key_id, Secret.sealed).where(Secret.name == bindparam("name"))


def key_file(settings: Settings) -> Path:
    return settings.master_key_file or settings.data_dir / "auth" / "master-key"


def _id_of(key: bytes) -> str:
    return hashlib.sha256(b"nightdesk master key" + key).hexdigest()[:16]


def _as_lines(keys: Iterable[bytes]) -> bytes:
    return b"".join(base64.b64encode(key) + b"\n" for key in keys)


def _write_keys(file: Path, *keys: bytes) -> None:
    """On disk, whole, before anything is encrypted with them."""
    write_private_file(file, _as_lines(keys))


def _current_key_id(session: Session) -> str:
    return session.exec(_SEALED, params={"name": ANCHOR}).one()[0]


class Vault:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._file = key_file(settings)
        self._source = "NIGHTDESK_MASTER_KEY" if settings.master_key else str(self._file)
        self._keys: dict[str, bytes] = {}

    def open(self, session: Session) -> None:
        """Make the master key on the first start. Refuse to go on with the wrong one."""
        first = session.get(Secret, ANCHOR) is None
        try:
            if first and not (self._settings.master_key or is_there(self._file)):
                _write_keys(self._file, secrets.token_bytes(32))
            self._load()
        except OSError as error:
            raise StartupError(
                f"Cannot use the master key {self._file} ({error.strerror}). The stored passkeys and passwords need it:"
                " put it back, or set NIGHTDESK_MASTER_KEY_FILE."
            ) from None
        if first:
            session.add(self._sealed(ANCHOR, secrets.token_bytes(32), next(iter(self._keys))))
        # Every row counts, because a rotation that was cut short leaves some under the old key.
        elif session.exec(select(Secret.name).where(col(Secret.key_id).not_in(self._keys)).limit(1)).first():
            raise StartupError(f"{self._source} is not the master key of this database. Put the right one back.")

    def put(self, session: Session, name: str, value: bytes) -> None:
        session.merge(self._sealed(name, value, _current_key_id(session)))

    def get(self, session: Session, name: str) -> bytes:
        found = session.exec(_SEALED, params={"name": name}).first()
        if found is None:
            raise Refusal("internal_error", "A stored secret is missing from the database.")
        return self._opened(name, *found)

    def drop(self, session: Session, name: str) -> None:
        session.exec(delete(Secret).where(col(Secret.name) == name))

    def seal(self, session: Session, name: str, value: bytes) -> bytes:
        """As text, for a secret that is kept beside a copy of the database."""
        return base64.encodebytes(self._sealed(name, value, _current_key_id(session)).sealed)

    def unseal(self, session: Session, name: str, sealed: bytes) -> bytes:
        return self._opened(name, _current_key_id(session), base64.b64decode(sealed))

    def exported(self) -> bytes:
        """The master key, as its file would hold it."""
        return _as_lines(self._keys.values())

    def rotate(self, db: Database) -> Path | None:
        """Encrypt everything under a new master key, while servers run. Returns where the old one was put.

        From NIGHTDESK_MASTER_KEY, the first key is the new one. Cut short, it loses nothing and can be run again.
        """
        from_file = not self._settings.master_key
        with db.write() as session:
            self._load()
            if from_file:
                _write_keys(self._file, secrets.token_bytes(32), *self._keys.values())
                self._load()
            new, *old = self._keys
            self._reseal(session, [session.get_one(Secret, ANCHOR)], new)
        after = ""
        while True:
            with db.write() as session:
                if session.get_one(Secret, ANCHOR).key_id != new:
                    raise Refusal("invalid_state", "Another rotation has begun meanwhile, and will finish the work.")
                rows = session.exec(select(Secret).where(Secret.name > after).order_by(Secret.name).limit(BATCH)).all()
                self._reseal(session, [row for row in rows if row.key_id != new], new)
                if len(rows) < BATCH:
                    return self._retire(new, old) if from_file else None
                after = rows[-1].name
            time.sleep(BETWEEN_BATCHES)

    def _retire(self, new: str, old: list[str]) -> Path:
        retired = self._file.with_name(f"{self._file.name}.retired-{old[0]}")
        _write_keys(retired, *(self._keys[key_id] for key_id in old))
        _write_keys(self._file, self._keys[new])
        return retired

    def _reseal(self, session: Session, rows: list[Secret], key_id: str) -> None:
        for row in rows:
            session.merge(self._sealed(row.name, self._opened(row.name, row.key_id, row.sealed), key_id))

    def _load(self) -> None:
        given = self._settings.master_key
        text = given.get_secret_value() if given else self._file.read_text("utf-8-sig", "replace")
        try:
            keys = [base64.b64decode(word, validate=True) for word in text.replace(",", " ").split()]
        except binascii.Error, ValueError:
            keys = []
        if not keys or any(len(key) != 32 for key in keys):
            raise StartupError(f"{self._source} must hold 32 bytes in base64, as `openssl rand -base64 32` prints.")
        self._keys = {_id_of(key): key for key in keys}

    def _cipher(self, key_id: str) -> AESGCM:
        if key_id not in self._keys:
            self._load()  # another process has rotated it
        if key_id not in self._keys:
            raise Refusal(
                "unavailable", f"The master key was rotated. Restart this process with the new {self._source}."
            )
        return AESGCM(self._keys[key_id])

    def _sealed(self, name: str, value: bytes, key_id: str) -> Secret:
        nonce = secrets.token_bytes(NONCE_BYTES)
        return Secret(
            name=name, key_id=key_id, sealed=nonce + self._cipher(key_id).encrypt(nonce, value, name.encode())
        )

    def _opened(self, name: str, key_id: str, sealed: bytes) -> bytes:
        try:
            return self._cipher(key_id).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], name.encode())
        except InvalidTag:
            raise Refusal("internal_error", "A stored secret is damaged, or belongs to another row.") from None
