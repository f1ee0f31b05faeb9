"""Who may talk to the viewer: whoever has its token, by its own name, from its own page.

The token is in every address and in no cookie, since a cookie for 127.0.0.1 would be sent to
every other port on this machine too.
"""

import hmac
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def new_token() -> str:
    return secrets.token_hex(20)


def guard(token: str, port: int) -> Middleware:
    ports = (f":{port}", "") if port == 80 else (f":{port}",)
    hosts = {name + suffix for name in ("127.0.0.1", "localhost") for suffix in ports}

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if host not in hosts:
            return web.Response(status=403, text="Open the address that gatecall ui printed.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return web.Response(status=403, text="Only the viewer's own page may ask this.")
        given = request.path.removeprefix("/").partition("/")[0] or request.query.get("token", "")
        if not hmac.compare_digest(given.encode(errors="replace"), token.encode()):
            return web.Response(
                status=401, text="Open the whole address that gatecall ui printed, with its token."
            )
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
