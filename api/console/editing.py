import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import cast
from uuid import uuid4

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from api import operations
from api.console.draft import Draft, draft_of
from api.console.formats import Clock, zone_named
from api.console.pages import Outcome, console_router, fragment, page
from api.requests import Me, Temporal, TheDesk
from nightdesk.accounts.tables import User
from nightdesk.automations import queries
from nightdesk.automations.copies import build_scheduled_copy
from nightdesk.automations.definition import clean_trigger
from nightdesk.automations.overview import read_overview
from nightdesk.automations.preview import consented_tools, preview, preview_revision
from nightdesk.automations.views import Definition
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.triggers.registry import source_of
from nightdesk.values import Json, digest, utc_now

router = console_router()
Form = dict[str, str]


def _current(desk: Desk, me: User, automation_id: str | None) -> Definition | None:
    return queries.read_automation(desk, me, automation_id)["definition"] if automation_id else None


def _read_copy(desk: Desk, me: User, source_id: str | None) -> Definition | None:
    """The definition that the form for a copy of `source_id` starts from."""
    if not source_id:
        return None
    source = queries.read_automation(desk, me, source_id)["definition"]
    return cast(Definition, build_scheduled_copy(source, read_overview(desk, me, source_id)["ignored_inputs"]))


def _is_attached(desk: Desk, me: User, automation_id: str | None) -> bool:
    return bool(automation_id and "passkeys" in queries.read_automation(desk, me, automation_id))


def _posted(desk: Desk, me: User, form: Form, automation_id: str | None) -> tuple[Draft, Clock, Definition | None]:
    """Times are read in the zone that the form was drawn in."""
    current = _current(desk, me, automation_id)
    initial = current or _read_copy(desk, me, form.get("copy_of"))
    draft = draft_of(desk, me, initial, form.get("target"), form.get("source"))
    return draft, Clock(zone_named(form.get("zone", "UTC")), utc_now()), current


@contextmanager
def _localize_refusal(clock: Clock) -> Iterator[None]:
    """Converts the times in a refusal to the form's zone, and its field to the name of the form's control."""
    try:
        yield
    except Refusal as refusal:
        refusal.field = refusal.field and refusal.field.removeprefix("changes.")
        refusal.message = clock.sentence(refusal.message)
        raise


@router.get("/automations/new")
@router.get("/automations/{automation_id}/edit")
def show_form(
    request: Request,
    desk: TheDesk,
    me: Me,
    target: str | None = None,
    source: str | None = None,
    copy_of: str | None = None,
) -> Response:
    automation_id = request.path_params.get("automation_id")
    current = _current(desk, me, automation_id)
    return page(
        request,
        "form.html",
        draft=draft_of(desk, me, current or _read_copy(desk, me, copy_of), target, source),
        copy_of=copy_of,
        current=current,
        automation_id=automation_id,
        attached=_is_attached(desk, me, automation_id),
        request_id=uuid4(),
        has_model=bool(desk.settings.model),
    )


@router.post("/automations/preview")
def show_preview(form: Form, request: Request, desk: TheDesk, me: Me) -> Response:
    draft, clock, current = _posted(desk, me, form, form.get("automation_id"))
    attached = _is_attached(desk, me, form.get("automation_id"))
    shown: Json = {"tools_problem": None, "attached": attached, "editing": current is not None}
    try:
        with _localize_refusal(clock):
            granting = draft.grants(form, clock) | _kept_address(draft, form, clock, current)
            shown["tools"] = consented_tools(desk, me, granting, attached=attached)
    except Refusal as refusal:
        shown["tools_problem"] = refusal
    try:
        with _localize_refusal(clock):
            trigger = draft.trigger(form, clock)
            if current:
                ticks = preview_revision(desk, me, form["automation_id"], trigger, 5, clock.now)
            else:
                ticks = preview(trigger, None, 5, clock.now)
    except Refusal as refusal:
        return fragment(request, "preview.html", problem=refusal, **shown)
    times = [datetime.fromisoformat(time) for time in ticks["fire_times"]]
    shown["late"] = current is None and _starts_before(trigger, clock.now)
    shown["restarts_count"] = current and "count" in trigger["config"] and trigger != current["trigger"]
    close = len({time.replace(second=0, microsecond=0) for time in times}) < len(times)
    return fragment(request, "preview.html", text=ticks["text"], times=times, seconds=close, now=clock.now, **shown)


def _kept_address(draft: Draft, form: Form, clock: Clock, current: Definition | None) -> Json:
    """`self` stays the address that was frozen with the target, until an edit changes the target."""
    if current is not None and draft.option.workflow_id == current["target"]["workflow_id"]:
        with suppress(Refusal):  # an input that is wrong has been changed
            if draft.target(form, clock) == draft.base["target"]:
                runtime = current["target"]["input_data"].get("_runtime", {})
                return {"registered_address": runtime.get("operator_email")}
    return {}


def _starts_before(sent: Json, now: datetime) -> bool:
    trigger = clean_trigger(sent, now)
    first = source_of(trigger).first_tick(trigger["config"], now)
    return first is not None and first < now


@router.post("/automations/new")
async def create(form: Form, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    draft, clock, _ = await asyncio.to_thread(_posted, desk, me, form, None)
    with _localize_refusal(clock):
        definition = draft.definition(form, clock)
        # The same form may be submitted again with other values, after Back. That is a new request.
        request = definition | {"request_id": digest([form.get("request_id"), definition])}
        summary = await operations.create(desk, temporal, me, request)
    needs_passkeys = await asyncio.to_thread(_is_attached, desk, me, form.get("copy_of"))
    return {"go": f"/automations/{summary['automation_id']}{'/passkeys' if needs_passkeys else ''}"}


@router.post("/automations/{automation_id}/edit", response_model=None)
async def revise(automation_id: str, form: Form, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome | Response:
    draft, clock, current = await asyncio.to_thread(_posted, desk, me, form, automation_id)
    assert current is not None
    if form.get("revision") != str(current["revision"]):
        message = "It was changed elsewhere while you edited. Save again to replace that, or reload to see it."
        return JSONResponse({"message": message, "set": {"revision": current["revision"]}}, 409)
    with _localize_refusal(clock):
        held = draft.base | {"trigger": current["trigger"]}
        changes = {key: value for key, value in draft.definition(form, clock).items() if value != held[key]}
        if draft.option.workflow_id != current["target"]["workflow_id"]:
            changes["target"] = draft.target(form, clock)
        if changes:
            payload = {"changes": changes, "expected_revision": current["revision"]}
            await operations.command(desk, temporal, me, automation_id, str(uuid4()), "automation.revise", payload)
    confirm = bool(changes.keys() - {"title"}) and await asyncio.to_thread(_is_attached, desk, me, automation_id)
    return {"go": f"/automations/{automation_id}{'/passkeys' if confirm else ''}"}
