"""Contracts that a search for "widget" finds, and their hidden arguments."""

from harness import contracts


def contract(skill, **keys):
    name = skill.partition(".")[2]
    return contracts.contract(skill, **{"description": f"A widget for {name}."} | keys)


def hidden(name, **properties):
    """The contract keys for a hidden argument, beside other ones."""
    return {
        "injected": [name],
        "input_schema": {"type": "object", "properties": {name: {"type": "string"}} | properties},
    }
