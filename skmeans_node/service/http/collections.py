"""The routes with which a steward invites contributors and closes a collection."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from skmeans_node.service.http.gate import Steward, TheDesk
from skmeans_node.spec import limits
from skmeans_node.spec.views import Closed, Invited

router = APIRouter(prefix="/collections/{name}", tags=["collections"])


class InvitationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    count: Annotated[int, Field(ge=1, le=limits.MAX_INVITATIONS_AT_ONCE)]
    days: Annotated[float, Field(gt=0, le=limits.MAX_INVITATION_DAYS)] = limits.INVITATION_DAYS
    max_rows: Annotated[int, Field(ge=1)] | None = None


@router.post("/invitations")
async def invite(name: str, asked: InvitationRequest, desk: TheDesk, user: Steward) -> Invited:
    """As a steward, sign invitations. Each one's file is `invitation` with one of `tokens` added as `token`."""
    invitation, tokens = await desk.collections.invite(name, asked.count, asked.days, asked.max_rows, user.name)
    return Invited(invitation=invitation.model_dump(exclude={"token"}), tokens=tokens)


@router.post("/close")
async def close(name: str, desk: TheDesk, user: Steward) -> Closed:
    """As a steward, freeze a collection at both of its holders, on the contributions that both have."""
    return await desk.collections.close(name, user.name)
