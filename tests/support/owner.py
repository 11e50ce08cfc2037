"""An owner who has a passkey: in Chromium's virtual authenticator, or in software for tests with no browser."""

import base64
import hashlib
import json

import httpx2
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from webauthn.helpers import parse_authenticator_data

from api.console.presence import PASSKEY_HEADER
from api.signin import CSRF_COOKIE, CSRF_HEADER, SESSION_COOKIE
from nightdesk.accounts.tables import OwnerKey
from nightdesk.base64url import decoded, encoded
from nightdesk.passkeys import authenticator, sites
from nightdesk.values import utc_now
from tests.support.broker import client_data, desk_of


def home_of(server):
    return server.settings.get("public_url") or f"http://localhost:{server.port}"


def plant_key(server, user):
    """Registers a new passkey straight in the data folder."""
    rp_id = sites.host_of(home_of(server))
    made = authenticator.create(rp_id, authenticator.ES256)
    public_key = parse_authenticator_data(made.auth_data).attested_credential_data.credential_public_key
    key = OwnerKey(
        id=encoded(made.credential_id),
        user_id=user.id,
        name="Planted",
        rp_id=rp_id,
        public_key=public_key,
        created_at=utc_now(),
    )
    with desk_of(server) as desk, desk.db.write() as session:
        session.add(key)
    return made


class Device:
    """A virtual authenticator. It belongs to one tab."""

    def __init__(self, page, transport="internal"):
        self._cdp = page.context.new_cdp_session(page)
        self._cdp.send("WebAuthn.enable")
        abilities = dict.fromkeys(("hasResidentKey", "hasUserVerification", "isUserVerified"), True)
        options = {"protocol": "ctap2", "transport": transport, "automaticPresenceSimulation": True, **abilities}
        self._id = self._cdp.send("WebAuthn.addVirtualAuthenticator", {"options": options})

    def send(self, command, **arguments):
        return self._cdp.send(f"WebAuthn.{command}", self._id | arguments)

    def hold(self, made, rp_id):
        parts = {"credentialId": made.credential_id, "privateKey": made.private_key}
        credential = {name: base64.b64encode(raw).decode() for name, raw in parts.items()}
        self.send(
            "addCredential", credential=credential | {"rpId": rp_id, "isResidentCredential": False, "signCount": 0}
        )

    def verifies(self, verified):
        self.send("setUserVerified", isUserVerified=verified)


def owner_page(tabs, server, user, **options):
    """A signed-in page whose authenticator, `page.device`, holds a passkey of the user's."""
    page = tabs.signed_in(user, **options)
    page.device = Device(page)
    page.device.hold(plant_key(server, user), sites.host_of(home_of(server)))
    return page


class Owner:
    """A console session without a browser. `confirm` posts a form as the script does for data-passkey."""

    def __init__(self, server, user, with_key=True):
        self.origin, self.key = home_of(server), plant_key(server, user) if with_key else None
        cookies = httpx2.post(f"{server.url}/signin", json={"token": user.token}, verify=False).cookies
        headers = {"Cookie": f"{SESSION_COOKIE}={cookies[SESSION_COOKIE]}", CSRF_HEADER: cookies[CSRF_COOKIE]}
        headers |= {"Origin": self.origin, "Host": self.origin.partition("://")[2]}
        self.http = httpx2.Client(base_url=server.url, headers=headers, timeout=60, verify=False)

    def post(self, action, values=None, assertion=None):
        return self.http.post(action, json=values or {}, headers={PASSKEY_HEADER: assertion} if assertion else {})

    def assertion(self, action, values=None, flags=authenticator.PRESENT | authenticator.VERIFIED, **client):
        asked = self.post("/presence", {"action": action, "values": values or {}})
        assert asked.status_code == 200, asked.text
        data = client_data(**{"origin": self.origin, "challenge": asked.json()["challenge"]} | client)
        auth_data = hashlib.sha256(asked.json()["rpId"].encode()).digest() + bytes([flags]) + authenticator.COUNTER
        private_key = serialization.load_der_private_key(self.key.private_key, None)
        signature = private_key.sign(auth_data + hashlib.sha256(decoded(data)).digest(), ec.ECDSA(hashes.SHA256()))
        response = {"clientDataJSON": data, "authenticatorData": encoded(auth_data), "signature": encoded(signature)}
        key_id = encoded(self.key.credential_id)
        return json.dumps({"id": key_id, "rawId": key_id, "type": "public-key", "response": response})

    def confirm(self, action, values=None):
        return self.post(action, values, self.assertion(action, values))
