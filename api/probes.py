"""Liveness and readiness, for whatever restarts a process or routes to it. Neither needs a sign-in."""

import asyncio

from fastapi import APIRouter, FastAPI
from fastapi.responses import JSONResponse

from api.requests import TheDesk
from nightdesk.db.housekeeping import live_workers
from nightdesk.desk import Desk
from nightdesk.values import utc_now
from workflows.dispatch import Dispatcher

LIVE, READY = "/api/health/live", "/api/health/ready"
PATIENCE_SECONDS = 3
router = APIRouter(tags=["Server"])


@router.get(LIVE)
async def read_liveness() -> dict[str, str]:
    """Answers while the process does. It asks nothing else, since a restart would mend nothing else."""
    return {"status": "live"}


@router.get(READY, responses={503: {"description": "Not ready"}})
async def read_readiness(desk: TheDesk) -> JSONResponse:
    """503 while the database does not answer. Without Temporal or a worker, reads still answer and commands queue."""
    return _verdict(database=await _database_answers(desk))


def worker_app(desk: Desk, dispatcher: Dispatcher) -> FastAPI:
    """The same two paths for a worker alone, which can do nothing without Temporal."""
    app = FastAPI(openapi_url=None)
    app.get(LIVE)(read_liveness)

    @app.get(READY)
    async def read_worker_readiness() -> JSONResponse:
        database, temporal = await asyncio.gather(_database_answers(desk), dispatcher.reachable())
        return _verdict(database=database, temporal=temporal)

    return app


def _verdict(**parts: bool) -> JSONResponse:
    ready = all(parts.values())
    return JSONResponse({"status": "ready" if ready else "unready", **parts}, 200 if ready else 503)


async def _database_answers(desk: Desk) -> bool:
    def read() -> None:
        with desk.db.read() as session:
            live_workers(session, utc_now())

    try:
        await asyncio.wait_for(asyncio.to_thread(read), PATIENCE_SECONDS)
    except Exception:  # the driver's own errors too
        return False
    return True
