"""Serve Python functions as Skillway skills, and call a Skillway router."""

from ._call import Call, Fault, Health, SkillError
from ._client import AsyncClient, Client
from ._guards import Approval, Idempotency, Job
from ._replies import CallError, Reply
from ._skill import skill

__all__ = [
    "Approval",
    "AsyncClient",
    "Call",
    "CallError",
    "Client",
    "Fault",
    "Health",
    "Idempotency",
    "Job",
    "Reply",
    "SkillError",
    "skill",
]
