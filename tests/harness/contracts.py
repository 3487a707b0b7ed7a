"""Contracts, as the JSON that a file or a worker holds."""

from typing import Any

Contract = dict[str, Any]


def contract(skill: str, version: str = "1.0.0", **keys: object) -> Contract:
    domain, name = skill.split(".")
    return {"domain": domain, "name": name, "version": version, **keys}


def skill_id(contract: Contract) -> str:
    return f"{contract['domain']}.{contract['name']}"
