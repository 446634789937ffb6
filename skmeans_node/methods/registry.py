"""Which method a job or a model belongs to. Outside `spec`, only this file tells them apart."""

from typing import Protocol

from skmeans_node.methods.disclosure import Disclosure
from skmeans_node.methods.dp.method import DpMethod
from skmeans_node.methods.method import Method
from skmeans_node.methods.ring.method import RingMethod
from skmeans_node.methods.sealed.method import SealedMethod
from skmeans_node.spec.job import Mode, Privacy
from skmeans_node.spec.model import Model
from skmeans_node.spec.policy import Policy

_RING, _PRIVATE, _SEALED = RingMethod(), DpMethod(), SealedMethod()


class SpecOrModel(Protocol):
    @property
    def mode(self) -> Mode: ...

    @property
    def privacy(self) -> Privacy: ...


def method_of(job: SpecOrModel) -> Method:
    if job.mode == "sealed":
        return _SEALED
    return _PRIVATE if job.privacy == "dp" else _RING


def disclosure_of(model: Model) -> Disclosure:
    return method_of(model).account(model)


def methods_allowed(policy: Policy) -> list[Method]:
    return [method for method in (_RING, _PRIVATE, _SEALED) if method.is_allowed(policy)]
