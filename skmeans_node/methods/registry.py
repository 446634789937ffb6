"""Which method a job or a model belongs to. Outside `spec`, only this file tells them apart."""

from typing import Protocol

from skmeans_node.methods.account import Account
from skmeans_node.methods.dp.method import Private
from skmeans_node.methods.method import Method
from skmeans_node.methods.ring.method import Ring
from skmeans_node.methods.sealed.method import Sealed
from skmeans_node.spec.job import Mode, Privacy
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy

_RING, _PRIVATE, _SEALED = Ring(), Private(), Sealed()


class SpecOrModel(Protocol):
    @property
    def mode(self) -> Mode: ...

    @property
    def privacy(self) -> Privacy: ...


def method_of(job: SpecOrModel) -> Method:
    if job.mode == "sealed":
        return _SEALED
    return _PRIVATE if job.privacy == "dp" else _RING


def account_of(model: Model) -> Account:
    return method_of(model).account(model)


def methods_allowed(policy: Policy) -> list[Method]:
    return [method for method in (_RING, _PRIVATE, _SEALED) if method.is_allowed(policy)]
