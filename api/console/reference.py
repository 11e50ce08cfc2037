"""The API's reference page, drawn from its two OpenAPI documents. FastAPI's own loads scripts from another host."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from fastapi import Request, Response

from api.console.pages import OpenPage, console_router, fragment, page
from api.signin import signed_in_user
from api.v1.openapi import document as passkey_document
from nightdesk.errors import Refusal
from nightdesk.values import Json, merged

router = console_router(OpenPage)


def _prefixed(document: Json, prefix: str) -> Json:
    """Each document has a Policy of its own, among others."""
    place = "#/components/schemas/"
    renamed: Json = json.loads(json.dumps(document).replace(place, place + prefix))
    schemas = renamed["components"]["schemas"]
    return renamed | {"components": {"schemas": {prefix + name: schema for name, schema in schemas.items()}}}


@router.get("/docs")
async def show_reference(request: Request) -> Response:
    """Public. A user who is signed in also gets the console's navigation."""
    render: Callable[..., Response] = fragment
    with suppress(Refusal):
        await signed_in_user(request)
        render = page
    return await asyncio.to_thread(lambda: render(request, "reference.html", **_build_reference(request)))


def _build_reference(request: Request) -> Json:
    document = merged(request.app.openapi(), _prefixed(passkey_document("", ""), "v1."))
    groups: dict[str, list[Json]] = defaultdict(list)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            groups[operation.get("tags", ["Other"])[0]].append(operation | {"path": path, "method": method.upper()})
    return {"groups": groups, "schemas": document["components"]["schemas"]}
