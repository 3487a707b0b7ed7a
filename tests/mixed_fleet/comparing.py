"""Comparing what two releases say of the same data."""


def cut_to(reference, value):
    """`value` without the fields that `reference` lacks, at any depth, since a later release may add some."""
    if isinstance(reference, dict) and isinstance(value, dict):
        return {name: cut_to(reference[name], member) for name, member in value.items() if name in reference}
    if isinstance(reference, list) and isinstance(value, list) and len(reference) == len(value):
        return [cut_to(*pair) for pair in zip(reference, value, strict=True)]
    return value
