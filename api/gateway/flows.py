from typing import Annotated

from fastapi import Depends, Form, Query, UploadFile

from api.requests import Admin, Me, TheDesk, gateway_router
from nightdesk.flows import archive, drafts, listing
from nightdesk.values import Json, utc_now

router = gateway_router("Flows")


async def _ref(bundle_id: str, bundle_version: Annotated[str, Query(description="The newest when empty.")] = "") -> str:
    return f"{bundle_id}@{bundle_version}" if bundle_version else bundle_id


BundleRef = Annotated[str, Depends(_ref)]


@router.post("/visualflows")
def create_flow(body: drafts.FlowDocument, desk: TheDesk, me: Me) -> Json:
    """The document as sent, with its `id`, `created_at` and `updated_at`."""
    return drafts.create_draft(desk, me, body, utc_now())


@router.get("/visualflows")
def list_flows(desk: TheDesk, me: Me) -> list[Json]:
    """Your documents, the last changed first."""
    return drafts.list_drafts(desk, me)


@router.get("/visualflows/{flow_id}")
def read_flow(flow_id: str, desk: TheDesk, me: Me) -> Json:
    return drafts.read_draft(desk, me, flow_id)


@router.put("/visualflows/{flow_id}")
def update_flow(flow_id: str, body: drafts.FlowChanges, desk: TheDesk, me: Me) -> Json:
    """Versions that are already published stay as they are."""
    return drafts.update_draft(desk, me, flow_id, body, utc_now())


@router.post("/visualflows/{flow_id}/publish")
def publish_flow(flow_id: str, desk: TheDesk, me: Me, body: drafts.PublishRequest | None = None) -> drafts.Published:
    return drafts.publish(desk, me, flow_id, body or drafts.PublishRequest(), utc_now())


@router.get("/bundles")
def list_bundles(desk: TheDesk, me: Me, all_versions: bool = False) -> listing.BundleList:
    """`skipped` tells an admin which files of the flows folder could not be loaded, and why."""
    return listing.list_bundles(desk, me, all_versions=all_versions)


@router.post("/bundles/upload")
def upload_bundle(
    file: UploadFile, desk: TheDesk, _admin: Admin, overwrite: Annotated[bool, Form()] = False
) -> archive.Uploaded:
    """Every user can run an uploaded bundle."""
    return archive.upload(desk, file.file, utc_now(), overwrite=overwrite)


@router.get("/bundles/{bundle_id}")
def read_bundle(ref: BundleRef, desk: TheDesk, me: Me) -> listing.BundleDetail:
    return listing.read_bundle(desk, me, ref)


@router.get("/bundles/{bundle_id}/flows/{flow_id}/input_schema")
def read_input_schema(ref: BundleRef, flow_id: str, desk: TheDesk, me: Me) -> listing.InputSchema:
    return listing.read_input_schema(desk, me, ref, flow_id)
