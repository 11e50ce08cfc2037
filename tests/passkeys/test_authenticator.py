import json
from itertools import count

import cbor2
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_der_public_key
from fido2.server import Fido2Server, reject_cross_origin
from fido2.webauthn import AuthenticatorData

from nightdesk.base64url import decoded, encoded
from nightdesk.passkeys import authenticator
from tests.support.broker import ORIGIN, SITE, client_data, site_accepts, verdict, window


@pytest.mark.parametrize("algorithm", [-7, -257])
def test_fido2_and_py_webauthn_accept_the_attestation_and_the_assertion(bot, algorithm):
    site = Fido2Server({"id": SITE, "name": "Example"}, verify_top_origin=reject_cross_origin)
    made = bot.enrol(algorithms=[algorithm], policy=window())
    common = {"id": made["credentialId"], "rawId": made["credentialId"], "type": "public-key"}
    _, state = site.register_begin({"id": b"user-1", "name": "ada"}, user_verification="required")
    created = {
        "clientDataJSON": client_data(ORIGIN, "webauthn.create", state["challenge"]),
        "attestationObject": made["attestationObject"],
    }
    stored = site.register_complete(state, common | {"response": created}).credential_data
    assert stored.public_key[3] == made["publicKeyAlgorithm"] == algorithm

    _, state = site.authenticate_begin([stored], user_verification="required")
    request = bot.request(made, clientDataJSON=client_data(challenge=state["challenge"]))
    signed = bot.sign(request).json()
    asserted = {
        "clientDataJSON": request["clientDataJSON"],
        "authenticatorData": signed["authData"],
        "signature": signed["signature"],
    }
    assert site.authenticate_complete(state, [stored], common | {"response": asserted}) == stored
    assert site_accepts(made, request, signed).user_verified
    assert type(stored.public_key).from_cryptography_key(load_der_public_key(decoded(made["publicKeyDer"]))) == (
        stored.public_key
    )


@pytest.mark.parametrize(("name", "label"), [("x", -2), ("y", -3)])
def test_a_short_coordinate_is_padded(name, label):
    keys = (ec.derive_private_key(number, ec.SECP256R1()) for number in count(1))
    key = next(one for one in keys if getattr(one.public_key().public_numbers(), name) < 1 << 248)
    cose = AuthenticatorData(authenticator.attest(SITE, key, bytes(32)).auth_data).credential_data.public_key
    assert (len(cose[label]), cose[label][0]) == (32, 0)


def test_the_attestation_is_none_with_a_zero_aaguid_in_canonical_cbor(bot):
    made = bot.enrol()
    raw = decoded(made["attestationObject"])
    assert cbor2.loads(raw) == {"fmt": "none", "attStmt": {}, "authData": decoded(made["authData"])}
    assert list(cbor2.loads(raw)) == ["fmt", "attStmt", "authData"]
    data = AuthenticatorData(decoded(made["authData"]))
    assert (data.flags, data.counter, data.credential_data.aaguid) == (0x5D, 0, bytes(16))
    assert list(data.credential_data.public_key) == [1, 3, -1, -2, -3]
    assert len(data.credential_data.credential_id) == 32
    assert (made["transports"], made["credProps"]) == (["internal"], {"rk": True})


def test_every_assertion_has_the_enrolled_backup_flags_and_counter_zero(bot):
    made = bot.enrol(policy=window())
    for _ in range(2):
        data = AuthenticatorData(decoded(bot.sign(bot.request(made)).json()["authData"]))
        assert (data.flags, data.counter) == (0x1D, 0)


@pytest.mark.parametrize(("offered", "chosen"), [([], -7), (["-257"], -257), ([-8, -257, -7], -257), ([-8, -7], -7)])
def test_the_sites_first_supported_algorithm_is_chosen(bot, offered, chosen):
    ticket = bot.ok("POST /enrol/begin", domain=SITE)["ticket"]
    assert bot.create(ticket, algorithms=offered).json()["publicKeyAlgorithm"] == chosen


def test_a_site_with_no_supported_algorithm_gets_not_supported_error(bot):
    ticket = bot.ok("POST /enrol/begin", domain=SITE)["ticket"]
    refused = bot.create(ticket, algorithms=[-8])
    assert (verdict(refused)[0], refused.json()["domError"]) == (400, "NotSupportedError")


def test_the_bytes_are_signed_as_they_came(bot):
    made = bot.enrol(policy=window())
    odd = json.dumps({"origin": ORIGIN, "extra": "é", "challenge": "AAAA", "type": "webauthn.get"}, indent=1)
    request = bot.request(made, clientDataJSON=encoded(odd.encode()))
    assert site_accepts(made, request, bot.sign(request).json()).user_verified


def test_client_data_is_built_in_a_browsers_order(bot):
    signed = bot.present(bot.ticket(bot.enrol(policy=window())), challenge="-_8=").json()
    expected = b'{"type":"webauthn.get","challenge":"-_8","origin":"https://example.com","crossOrigin":false}'
    assert decoded(signed["clientDataJSON"]) == expected
