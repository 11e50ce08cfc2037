"""The passkey broker over HTTP, as `nightdesk mcp` calls it."""

from typing import Any

import httpx2

from cli.client import Json

# The newest revision in which one POST is a whole exchange, with nothing to declare in its body.
MCP_HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}


def envelope(state: str, **fields: Any) -> Json:
    """A final answer, in the shape of the server's."""
    return {"state": state, "retryable": False, "terminal": True, "next": None, **fields}


class Broker:
    """Every call returns the server's JSON, or else an envelope that says why there is none."""

    def __init__(self, http: httpx2.AsyncClient, key: str) -> None:
        self._http, self._bearer = http, {"Authorization": f"Bearer {key}"}

    async def v1(self, method: str, path: str, **request: Any) -> Json:
        return await self._send(method, f"/v1{path}", headers=self._bearer, **request)

    async def ticket(self, action: str, body: Json) -> Json:
        return await self._send("POST", f"/ticket/{action}", json=body)

    async def rpc(self, method: str, params: Json) -> Json:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self._send("POST", "/mcp", headers=self._bearer | MCP_HEADERS, json=message)

    async def _send(self, method: str, path: str, **request: Any) -> Json:
        url = self._http.base_url
        try:
            response = await self._http.request(method, path, **request)
            body = response.json()
        except httpx2.RequestError as error:
            cause = str(error) or type(error).__name__
            return envelope("error", code="unreachable", because=f"Cannot reach {url} ({cause}).")
        except ValueError:
            body = None
        if response.status_code == 401:
            because = f"{url} refused NIGHTDESK_KEY: it is expired, revoked or unknown."
            return envelope("error", code="unauthorized", because=because)
        if isinstance(body, dict) and ("state" in body or "jsonrpc" in body):
            return body
        because = f"{url} answered {response.status_code}, and not as Nightdesk does. Check NIGHTDESK_URL."
        return envelope("error", code="unreachable", because=because)
