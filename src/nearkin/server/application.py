"""HTTP around a service: checks, limits, threads and errors."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from nearkin.server.access import Access
from nearkin.server.calls import JSON, MEBIBYTE, Call, MediaType, Refusal, Reply, to_json
from nearkin.server.lanes import Lanes
from nearkin.server.watching import Watched

_LONGEST_MESSAGE = 1_000
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def application(watched: Watched, access: Access, most_body_bytes: int, lanes: Lanes) -> FastAPI:
    async def answer(request: Request) -> Reply:
        headers, path = request.headers, request.scope["path"]
        access.check_host(headers.get("host", ""))
        if path == "/health":
            return Reply(to_json({"status": "ok", "stale": watched.is_stale}))
        if path == "/ping":
            return Reply(b"")
        access.check_token(headers.get("authorization", ""))
        service = watched.service
        if request.method == "POST" and path in service.actions:
            body = await _body(request, most_body_bytes)
            query = request.query_params.multi_items() if request.scope["query_string"] else ()
            call = Call(body, MediaType.of(headers.get("content-type", "")), headers.get("accept", ""), query)
            return await lanes.answer(service.actions[path], call)
        if request.method in ("GET", "HEAD") and path in service.pages:
            return Reply(to_json(service.pages[path]))
        offered = [*(f"POST {each}" for each in service.actions), *(f"GET {each}" for each in service.pages)]
        is_known = path in service.actions or path in service.pages
        raise Refusal(
            HTTPStatus.METHOD_NOT_ALLOWED if is_known else HTTPStatus.NOT_FOUND,
            f"this server answers {', '.join(offered)} and GET /health, not {request.method} {path}.",
        )

    async def respond(request: Request) -> Response:
        try:
            body, media_type = await answer(request)
        except Refusal as refusal:
            response = _error(refusal.status, refusal)
            if refusal.status == HTTPStatus.UNAUTHORIZED:
                response.headers["WWW-Authenticate"] = "Bearer"
            elif refusal.status == HTTPStatus.METHOD_NOT_ALLOWED:
                is_action = request.scope["path"] in watched.service.actions
                response.headers["Allow"] = "POST" if is_action else "GET, HEAD"
            return response
        except (ValueError, TypeError, OverflowError) as error:  # what models and indexes say against input
            return _error(HTTPStatus.UNPROCESSABLE_ENTITY, error)
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        return Response(body, media_type=media_type)

    # The paths and their description change with the file, so they are the service's and not FastAPI's.
    # Its interactive pages stay off too: they load others' scripts, which could then read stored rows.
    app = FastAPI(openapi_url=None)
    app.add_route("/{path:path}", respond, _METHODS)
    return app


def _error(status: HTTPStatus, error: Exception) -> Response:
    return Response(to_json({"detail": str(error)[:_LONGEST_MESSAGE]}), status, media_type=JSON)


async def _body(request: Request, most_bytes: int) -> bytes:
    def check(size: int) -> None:
        if size > most_bytes:
            raise Refusal(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"the body is over the limit of {most_bytes / MEBIBYTE:g} MiB. Send fewer rows at a time.",
            )

    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send the body without a Content-Encoding.")
    check(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        check(size := size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)
