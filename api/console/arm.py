"""The page that hands a ticket to the extension, and the extension itself."""

from fastapi import Request, Response

from api.console.pages import HEADERS, OpenPage, console_router, fragment
from api.requests import TheDesk
from nightdesk.passkeys.extension import extension_zip
from nightdesk.passkeys.scripts import source

router = console_router(OpenPage)
downloads = console_router()


@router.get("/arm")
async def show_arm(request: Request) -> Response:
    """The ticket is in the fragment, which reaches no log."""
    return fragment(request, "arm.html")


@router.get("/arm/relay.js")
async def relay_client() -> Response:
    return Response(f"{source('page.js')}\nexport {{ askRelay }};\n", headers=HEADERS, media_type="text/javascript")


@router.get("/api/address")
async def own_address(desk: TheDesk) -> dict[str, str]:
    """The address in every armUrl, which `nightdesk extension` may know by another name."""
    return {"url": desk.settings.url}


@downloads.get("/extension.zip")
def download_extension(desk: TheDesk) -> Response:
    headers = HEADERS | {"Content-Disposition": 'attachment; filename="nightdesk-extension.zip"'}
    return Response(extension_zip(desk.settings.url), headers=headers, media_type="application/zip")
