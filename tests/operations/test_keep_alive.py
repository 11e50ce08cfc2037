import asyncio
from contextlib import closing
from http.client import HTTPConnection
from select import select

import httpx2
from fastapi import FastAPI

from api.errors import install_error_handlers

# The default of httpx, which is also that of uvicorn.
CLIENT_KEEP_ALIVE_SECONDS = 5


def test_an_idle_connection_outlasts_the_clients_keep_alive(server):
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("GET", "/api/health/live")
        connection.getresponse().read()
        closed_sockets, _, _ = select([connection.sock], [], [], CLIENT_KEEP_ALIVE_SECONDS + 1)
        assert closed_sockets == []
        connection.request("GET", "/api/health/live")
        assert connection.getresponse().status == 200


def test_the_response_to_an_unhandled_error_says_that_the_connection_closes():
    app = FastAPI()
    install_error_handlers(app)
    app.get("/crash")(lambda: 1 / 0)
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app, raise_app_exceptions=False))
    response = asyncio.run(client.get("http://localhost/crash"))
    assert (response.status_code, response.headers["connection"]) == (500, "close")
