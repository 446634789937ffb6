"""Signing in and out. Whoever is asked to sign in comes back to the page that they wanted, with what they had typed."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from skmeans_node.service.console.drafts import Draft, draft_id_of, drafts_of, posted_texts, with_draft
from skmeans_node.service.console.rendering import page, see
from skmeans_node.service.credential import parse_credential
from skmeans_node.service.errors import Unauthenticated
from skmeans_node.service.http.address import LOOPBACK_NAMES
from skmeans_node.service.http.gate import SESSION_SECONDS, Service, cookie_name
from skmeans_node.service.users import holder_of, token_hash
from skmeans_node.spec.errors import SkmeansError

router = APIRouter()

_MOST_KEPT_BYTES = 2**20  # of a form that comes with no session
_RETURN_SECONDS = 3_600
_OWN_PAGE = re.compile(r"/(?!/|sign-)[\w/?=&%.:+~-]{0,1000}", re.ASCII)
_UNRECORDED = "Your session had ended, so nothing was recorded."


@router.get("/sign-in")
async def with_ticket(request: Request, ticket: str = "") -> Response:
    if (sha256 := request.app.state.tickets.redeem(ticket)) is not None:
        return _signed_in(request, sha256)
    if request.app.state.sessions.look_up(request.cookies.get(cookie_name(request), "")):
        return see("/")
    raise Unauthenticated("This link has been used, or is too old." if ticket else "")


@router.post("/sign-in")
async def with_credential(request: Request, credential: UploadFile, service: Service) -> Response:
    try:
        token = parse_credential(await credential.read(), "it").token
    except SkmeansError:
        raise Unauthenticated("That file is not a credential.") from None
    if (user := holder_of(service.folder, token_hash(token))) is None or user.role == "monitor":
        raise Unauthenticated("This node does not accept that credential. Ask the site's steward for a current one.")
    return _signed_in(request, user.sha256)


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    request.app.state.sessions.redeem(request.cookies.get(cookie_name(request), ""))
    response = see("/sign-in")
    response.delete_cookie(cookie_name(request))
    return response


async def error_page(request: Request, status_code: int, message: str) -> Response:
    if status_code != 401:
        return page(request, "error.html", status_code, message=message)
    if request.scope["path"] == "/sign-in" or request.headers.get("sec-fetch-dest", "document") != "document":
        return page(request, "sign_in.html", 401, message=message, back=_way_back(request))
    came_from = urlsplit(request.headers.get("referer", ""))
    back = _address(request.scope["path"], request.url.query)
    if request.method == "POST":
        back = with_draft(_address(came_from.path or "/", came_from.query), draft_id := draft_id_of(request))
        is_kept = await _keep_form(request, draft_id)
        message = f"{_UNRECORDED} " + ("Sign in to go on where you were." if is_kept else "The form could not be kept.")
    elif back.startswith("/api/") and came_from.path:  # a download would leave this page on the screen
        back = _address(came_from.path, came_from.query)
    back = back if _OWN_PAGE.fullmatch(back) else "/"
    response = page(request, "sign_in.html", 401, message=message, back=back)
    _set_cookie(request, response, _return_cookie(request), back, _RETURN_SECONDS)
    return response


def _address(path: str, query: str) -> str:
    return f"{path}?{query}" if query else path


async def _keep_form(request: Request, draft_id: str) -> bool:
    if "transfer-encoding" not in request.headers and int(request.headers.get("content-length", 0)) <= _MOST_KEPT_BYTES:
        with suppress(HTTPException, ClientDisconnect):
            drafts_of(request).keep(request, draft_id, Draft(await posted_texts(request), is_unsent=True))
            return True
    return False


def _return_cookie(request: Request) -> str:
    """It serves the link of a new `skmeans console`, which has another port. So its name goes by the site."""
    return f"skmeans-back-{token_hash(request.app.state.service.site)[:8]}"


def _way_back(request: Request) -> str:
    back = request.query_params.get("back") or request.cookies.get(_return_cookie(request), "")
    return back if _OWN_PAGE.fullmatch(back) else "/"


def _signed_in(request: Request, sha256: str) -> Response:
    response = see(_way_back(request))
    _set_cookie(request, response, cookie_name(request), request.app.state.sessions.issue(sha256), SESSION_SECONDS)
    response.delete_cookie(_return_cookie(request))
    return response


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    # `skmeans console` serves plain HTTP on loopback, and a server in front of the node may give that as the host.
    is_secure = request.url.hostname not in LOOPBACK_NAMES or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="lax", secure=is_secure)
