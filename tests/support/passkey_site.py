"""The example relying party, on loopback under a .test name with a self-signed certificate.

Under a .localhost name it speaks plain HTTP.
"""

import base64
import hashlib
import socket
import threading
from datetime import UTC, datetime, timedelta

import uvicorn
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from fastapi.responses import HTMLResponse, RedirectResponse

from examples.passkey_site.app import make_site
from tests.support.client import eventually, new_id

_KEY = ec.generate_private_key(ec.SECP256R1())
_SPKI = _KEY.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
# With this flag Chromium trusts these sites under any name.
TRUST = f"--ignore-certificate-errors-spki-list={base64.b64encode(hashlib.sha256(_SPKI).digest()).decode()}"


def _key_and_certificate(host):
    name, now = x509.Name.from_rfc4514_string(f"CN={host}"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, _KEY.public_key(), 1, now - timedelta(1), now + timedelta(1))
    certificate = builder.sign(_KEY, hashes.SHA256()).public_bytes(Encoding.PEM)
    return _KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate


class PasskeySite:
    def __init__(self, folder, host="site.test", **options):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.host, self.port = host, self._listener.getsockname()[1]
        self.scheme = "http" if host.endswith(".localhost") else "https"
        self.origin = f"{self.scheme}://{host}:{self.port}"
        # With this flag Chromium treats it as a site on the internet, which may not call loopback unasked.
        self.as_public = f"--ip-address-space-overrides=127.0.0.1:{self.port}=public"
        self._app = make_site(self.origin, **options)
        self.records = self._app.state.records
        (pem := folder / f"{self.port}.pem").write_bytes(_key_and_certificate(host))
        quiet = {"log_config": None, "loop": "asyncio", "timeout_graceful_shutdown": 0.1}
        self._server = uvicorn.Server(
            uvicorn.Config(self._app, ssl_certfile=pem if self.scheme == "https" else None, **quiet)
        )
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],), daemon=True)

    def page(self, html="", host=None, **headers):
        """Adds a page and returns its address. Every .test name leads to this site."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self._app.get(path := f"/{new_id()}")(lambda: HTMLResponse(f"<!doctype html>{html}", headers=named))
        return f"{self.scheme}://{host or self.host}:{self.port}{path}"

    def redirect(self, to):
        self._app.get(path := f"/{new_id()}")(lambda: RedirectResponse(to))
        return self.origin + path

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()
