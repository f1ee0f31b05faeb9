"""Serves streamable HTTP on loopback, to whoever has the token and is not a foreign web page."""

import hmac
import os
import socket
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

TOKEN = "GATECALL_MCP_TOKEN"

_SHORTEST_TOKEN = 16
_SHUTDOWN_SECONDS = 1


class Http:
    """Port 0 takes any that is free."""

    def __init__(self, port: int) -> None:
        self._token = os.environ.get(TOKEN, "").strip().encode(errors="replace")
        if len(self._token) < _SHORTEST_TOKEN:
            raise ValueError(
                f"--http needs a token of {_SHORTEST_TOKEN} or more characters in {TOKEN}. Make "
                'one with: python -c "import secrets; print(secrets.token_urlsafe())"'
            )
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            why = os.strerror(error.errno or 0)
            raise ValueError(f"Port {port} cannot be used: {why}. Give --http another.") from None
        # Or else each answer's last packet waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self._socket.getsockname()[1]
        self._hosts = [f"127.0.0.1:{port}", f"localhost:{port}"]
        self.url = f"http://{self._hosts[0]}/mcp"

    async def serve(self, server: Server[Any]) -> None:
        origins = [f"http://{host}" for host in self._hosts]
        app = server.streamable_http_app(
            transport_security=TransportSecuritySettings(
                allowed_hosts=self._hosts, allowed_origins=origins
            )
        )

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan" or self._has_token(Headers(scope=scope)):
                return await app(scope, receive, send)
            advice = f"Send the header Authorization: Bearer TOKEN, with the server's {TOKEN}."
            refusal = PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})
            return await refusal(scope, receive, send)

        config = uvicorn.Config(
            guarded,
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        await uvicorn.Server(config).serve([self._socket])

    def _has_token(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1"), self._token)
        return matches and scheme.lower() == "bearer"
