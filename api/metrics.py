from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from api.requests import Admin, SignedInRoute, TheDesk
from nightdesk.monitoring.metrics import exposition
from nightdesk.values import utc_now

router = APIRouter(route_class=SignedInRoute, include_in_schema=False)


@router.get("/metrics")
def read_metrics(desk: TheDesk, _admin: Admin) -> Response:
    return Response(exposition(desk.db, utc_now()), media_type=CONTENT_TYPE_PLAIN_0_0_4)
