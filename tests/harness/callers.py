"""Callers in a router's config file, and their keys."""

import re


def key_of(caller: str) -> str:
    return f"the-secret-key-of-{caller}"


def bearer(token: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"} if token else {}


def callers(**settings: str) -> str:
    """The TOML for callers whose keys are `key_of(name)`. Each value is that caller's further lines."""
    entries = []
    for name, lines in settings.items():
        variable = "KEY_" + name.upper().replace("-", "_")
        entries.append(f'[[callers]]\nname = "{name}"\nkey_env = "{variable}"\n{lines}\n')
    return "".join(entries)


def key_variables(config: str) -> dict[str, str]:
    """The variables that a router needs for the entries that `callers` wrote."""
    entries = re.findall(r'name = "(.+)"\nkey_env = "(KEY_\w+)"', config)
    return {variable: key_of(name) for name, variable in entries}
