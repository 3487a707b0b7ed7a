"""Serve Python functions as Skillway skills, and call a Skillway router."""

from ._call import Call, Fault, Health, SkillError
from ._client import AsyncClient, CallError, Client, Reply
from ._skill import skill

__all__ = ["AsyncClient", "Call", "CallError", "Client", "Fault", "Health", "Reply", "SkillError", "skill"]
