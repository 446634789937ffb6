"""The pages that begin and end a browser's session."""

from fastapi import APIRouter, Request, UploadFile
from starlette.responses import Response

from skmeans_node.service.credential import parse_credential
from skmeans_node.service.errors import Unauthenticated
from skmeans_node.service.http.address import LOOPBACK_NAMES
from skmeans_node.service.http.console.rendering import see
from skmeans_node.service.http.gate import TheDesk
from skmeans_node.service.http.sessions import SESSION_SECONDS, cookie_name
from skmeans_node.service.users import holder_of, token_hash
from skmeans_node.spec.errors import SkmeansError

router = APIRouter(max_body_size=2**16)  # anyone may post here


@router.get("/sign-in")
async def with_ticket(request: Request, ticket: str = "") -> Response:
    if (sha256 := request.app.state.tickets.redeem(ticket)) is not None:
        return _signed_in(request, sha256)
    if request.app.state.sessions.look_up(request.cookies.get(cookie_name(request), "")):
        return see("/")
    raise Unauthenticated("This link has been used, or is too old." if ticket else "")


@router.post("/sign-in")
async def with_credential(request: Request, credential: UploadFile, desk: TheDesk) -> Response:
    try:
        token = parse_credential(await credential.read(), "it").token
    except SkmeansError:
        raise Unauthenticated("That file is not a credential.") from None
    if (user := holder_of(desk.folder, token_hash(token))) is None or user.role == "monitor":
        raise Unauthenticated("This node does not accept that credential. Ask the site's steward for a current one.")
    return _signed_in(request, user.sha256)


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    request.app.state.sessions.redeem(request.cookies.get(cookie_name(request), ""))
    response = see("/sign-in")
    response.delete_cookie(cookie_name(request))
    return response


def _signed_in(request: Request, sha256: str) -> Response:
    response = see("/")
    response.set_cookie(
        cookie_name(request),
        request.app.state.sessions.issue(sha256),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.url.hostname not in LOOPBACK_NAMES,  # `skmeans console` serves plain HTTP there
    )
    return response
