"""The HTTP API, as the client commands call it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from uuid import uuid4
lazy from ssl import SSLContext

lazy import httpx2
lazy from httpx2 import Response

from cli.exits import Exit, Failure, exit_for
lazy from cli import local
lazy from nightdesk.network.hosts import is_loopback_url
lazy from nightdesk.network.tls import http_tls

Json = dict[str, Any]
PREFIX = "/api/gateway"
# The change stream sends something every 15 seconds, and `doctor` may wait 90 for a model.
READ_SECONDS, STREAM_SECONDS = 120, 45


def new_id() -> str:
    return str(uuid4())


def find_server() -> tuple[str, bool]:
    """NIGHTDESK_URL, or else the local server's address, and whether it is the local server."""
    url, folder = os.environ.get("NIGHTDESK_URL", "").strip().rstrip("/"), local.data_dir()
    if url and not re.match(r"https?://[^/]", url):
        raise Failure("NIGHTDESK_URL is not a web address. Write it in full, such as http://localhost:8080.")
    for own in local.running_urls(folder):
        # The recorded address is the one called: "localhost" may also lead to another program.
        if url in ("", own, re.sub(r"//(127\.0\.0\.1|\[::1\]):", "//localhost:", own)):
            return own, True
    if not url:
        advice = "Start one with `nightdesk serve`, or set NIGHTDESK_DATA_DIR or NIGHTDESK_URL."
        raise Failure(f"No server is running on {folder}. {advice}", Exit.UNREACHABLE)
    return url, False


@cache
def connect() -> Api:
    """Only the local server is ever sent the local admin token."""
    url, is_local = find_server()
    token = os.environ.get("NIGHTDESK_TOKEN", "").strip()
    if is_local and not token:
        try:
            token = (local.data_dir() / "auth" / "bootstrap-admin-token").read_text().strip()
        except OSError as error:
            message = f"Cannot read {error.filename} ({error.strerror}). Set NIGHTDESK_TOKEN."
            raise Failure(message, Exit.NOT_ALLOWED) from None
    return Api(url, token, direct=is_local)


def verification_for(url: str) -> SSLContext | bool:
    """Plain HTTP is spared the time that loading the authorities takes."""
    return http_tls() if url.startswith("https:") else True


class Api:
    def __init__(self, url: str, token: str, *, direct: bool = False) -> None:
        if not re.fullmatch(r"[!-~]*", token):
            raise Failure("NIGHTDESK_TOKEN holds a space or a character that no token has.", Exit.NOT_ALLOWED)
        self.url, self._token = url, token
        try:
            self._http = httpx2.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {token}"} if token else {},
                timeout=httpx2.Timeout(READ_SECONDS, connect=10),
                trust_env=not (direct or is_loopback_url(url)),
                verify=verification_for(url),
            )
        except httpx2.InvalidURL as error:
            raise Failure(f"NIGHTDESK_URL is not a web address: {error}.") from None

    def get(self, path: str, **params: Any) -> Json:
        return self.send("GET", path, **params)

    def post(self, path: str, body: Json | None = None) -> Json:
        return self.send("POST", path, body)

    def send(self, method: str, path: str, body: Json | None = None, **params: Any) -> Json:
        """`path` is under /api/gateway, unless it starts with /api/."""
        path = path if path.startswith("/api/") else PREFIX + path
        given = {name: value for name, value in params.items() if value is not None}
        with self._reaching():
            response = self._http.request(method, path, json=body, params=given)
        return self._read(response)

    def pages(self, path: str, limit: int = 200, **params: Any) -> Iterator[Json]:
        """The items of every page."""
        cursor = None
        while True:
            page = self.get(path, limit=limit, cursor=cursor, **params)
            yield from page["items"]
            if not (cursor := page["next_cursor"]):
                return

    def command(self, automation_id: str, name: str) -> Json:
        body = {"command_id": new_id(), "type": f"automation.{name}"}
        return self.post(f"/automations/{automation_id}/commands", body)

    def changes(self) -> Iterator[str | None]:
        """None once the stream is open, and then the id of whatever changes."""
        with self._reaching(), self._http.stream("GET", f"{PREFIX}/changes", timeout=STREAM_SECONDS) as response:
            if not response.is_success:
                response.read()
                self._read(response)
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield json.loads(line.removeprefix("data:")).get("id")
        raise Failure(f"{self.url} closed the connection.", Exit.UNREACHABLE)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx2.RequestError as error:
            cause, advice = str(error) or type(error).__name__, "Is the server running there?"
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                advice = "Check the name in NIGHTDESK_URL, or set SSL_CERT_FILE to your own authority's certificate."
            raise Failure(f"Cannot reach {self.url} ({cause}). {advice}", Exit.UNREACHABLE) from None
        except UnicodeEncodeError:
            raise Failure("An argument is not valid UTF-8. Check your terminal's encoding.") from None

    def _read(self, response: Response) -> Json:
        try:
            body = response.json()
        except ValueError:
            body = None
        if not isinstance(body, dict) or not (response.is_success or "detail" in body):
            message = f"{self.url} answered {response.status_code}, and not as Nightdesk does. Check NIGHTDESK_URL."
            raise Failure(message, Exit.UNREACHABLE)
        if response.is_success:
            return body
        code, detail = exit_for(response.status_code), body["detail"]
        if response.status_code == 401:
            cause = "refused the token" if self._token else "is not this data folder's server, and needs a token"
            advice = "Set NIGHTDESK_TOKEN. On the server, `nightdesk admin reset-token USER` makes a new one."
            raise Failure(f"{self.url} {cause}. {advice}", code)
        if isinstance(detail, dict):
            raise Failure(str(detail.get("message")), code, detail.get("field"))
        if isinstance(detail, list):
            raise Failure(detail[0]["msg"], code, ".".join(map(str, detail[0]["loc"][1:])))
        raise Failure(str(detail), code)
