"""The WebAuthn authenticator itself: keys, attestations and assertions. Pure functions, apart from randomness."""

import hashlib
import secrets
from dataclasses import dataclass, field

import cbor2
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

ES256, RS256 = -7, -257
PRESENT, VERIFIED, BACKUP_ELIGIBLE, BACKED_UP, ATTESTED = 0x01, 0x04, 0x08, 0x10, 0x40
BACKUP_FLAGS = BACKUP_ELIGIBLE | BACKED_UP
# Always 0, which WebAuthn allows. A counter would go backwards when a backup is restored.
COUNTER = bytes(4)
NO_AAGUID = bytes(16)
PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True)
class Created:
    credential_id: bytes
    algorithm: int
    private_key: bytes = field(repr=False)
    public_key: bytes
    auth_data: bytes
    attestation: bytes


def choose_algorithm(wanted: list[int]) -> int | None:
    """The site's first choice among ours. It may leave the choice open."""
    return next((one for one in wanted or [ES256] if one in (ES256, RS256)), None)


def create(rp_id: str, algorithm: int) -> Created:
    key = ec.generate_private_key(ec.SECP256R1()) if algorithm == ES256 else rsa.generate_private_key(65537, 2048)
    return attest(rp_id, key, secrets.token_bytes(32))


def attest(rp_id: str, key: PrivateKey, credential_id: bytes) -> Created:
    cose: dict[int, int | bytes]
    if isinstance(key, ec.EllipticCurvePrivateKey):
        point = key.public_key().public_numbers()
        cose = {1: 2, 3: ES256, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)}
    else:
        numbers = key.public_key().public_numbers()
        cose = {1: 3, 3: RS256, -1: numbers.n.to_bytes(key.key_size // 8), -2: numbers.e.to_bytes(3)}
    auth_data = _header(rp_id, BACKUP_FLAGS | ATTESTED) + NO_AAGUID + len(credential_id).to_bytes(2) + credential_id
    auth_data += cbor2.dumps(cose, canonical=True)
    der = serialization.Encoding.DER
    return Created(
        credential_id,
        int(cose[3]),
        key.private_bytes(der, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        key.public_key().public_bytes(der, serialization.PublicFormat.SubjectPublicKeyInfo),
        auth_data,
        cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": auth_data}, canonical=True),
    )


def assertion(private_key: bytes, rp_id: str, backup_flags: int, client_data: bytes) -> tuple[bytes, bytes]:
    """The authenticator data and its signature. The same input gives the same bytes, so none need be stored."""
    # The vault has authenticated the key, and checking an RSA key again takes tens of milliseconds.
    key = serialization.load_der_private_key(private_key, None, unsafe_skip_rsa_key_validation=True)
    auth_data = _header(rp_id, backup_flags)
    signed = auth_data + hashlib.sha256(client_data).digest()
    if isinstance(key, rsa.RSAPrivateKey):
        return auth_data, key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return auth_data, key.sign(signed, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))


def _header(rp_id: str, flags: int) -> bytes:
    return hashlib.sha256(rp_id.encode()).digest() + bytes([PRESENT | VERIFIED | flags]) + COUNTER
