from pathlib import PurePosixPath
from uuid import uuid4

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from api import operations
from api.console.pages import Outcome, console_router, fragment, page
from api.downloads import INERT
from api.gateway.files import InFolder
from api.requests import Me, Temporal, TheDesk
from nightdesk.accounts.tables import User
from nightdesk.automations.tables import Automation
from nightdesk.desk import Desk
from nightdesk.runs import browse, chats, store, story

router = console_router()
FILES_SHOWN = 500


@router.get("/runs/{run_id}/steps")
def show_steps(run_id: str, request: Request, desk: TheDesk, me: Me, with_last_error: bool = False) -> Response:
    attempts = story.attempts_of(desk, me, run_id)
    return fragment(request, "steps.html", attempts=attempts, with_last_error=with_last_error)


@router.get("/runs/{run_id}/answer")
def show_whole_answer(run_id: str, desk: TheDesk, me: Me) -> Response:
    return PlainTextResponse(story.answer_of(desk, me, run_id), headers=INERT | {"Cache-Control": "no-store"})


@router.get("/runs/{run_id}/files")
def show_files(run_id: str, request: Request, desk: TheDesk, me: Me, path: InFolder = "") -> Response:
    listing = None
    if browse.overview(desk, me, run_id)["exists"]:
        listing = browse.list_files(desk, me, run_id, path, FILES_SHOWN, recursive=False)
    parent, parts = _get_parent_link(desk, me, run_id), PurePosixPath(path).parts
    return page(request, "files.html", run_id=run_id, listing=listing, parts=parts, parent=parent)


def _get_parent_link(desk: Desk, user: User, run_id: str) -> tuple[str, str]:
    """The text and URL of the link to the page that the run belongs to."""
    with desk.db.read() as session:
        run = store.owned(session, user, run_id)
        if run.session_kind == "discussion":
            return "the discussion", f"/discussions/{run.session_id.removeprefix(chats.DISCUSSION)}"
        automation = session.get(Automation, run.automation_id) if run.automation_id else None
    if automation is None or automation.legacy:
        return "Automations", "/automations"
    return automation.title, f"/automations/{automation.id}"


@router.post("/runs/{run_id}/cancel")
async def cancel(run_id: str, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    await operations.run_command(desk, temporal, me, run_id, str(uuid4()), "cancel", {})
    return {}
