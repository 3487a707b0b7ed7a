"""Serve Python functions as Skillway skills, and call a Skillway router."""

from ._call import Call, Fault, Health, SkillError
from ._client import AsyncClient, Client
from ._content import File, Image
from ._guards import Approval, Idempotency, Job
from ._lifespan import lifespan
from ._replies import CallError, Reply
from ._skill import skill

__all__ = [
    "Approval",
    "AsyncClient",
    "Call",
    "CallError",
    "Client",
    "Fault",
    "File",
    "Health",
    "Idempotency",
    "Image",
    "Job",
    "Reply",
    "SkillError",
    "lifespan",
    "skill",
]
