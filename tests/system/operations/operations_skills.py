from skillway import skill


@skill(domain="t", version="1", effect="read")
def text(size: int) -> str:
    return "x" * size


@skill(domain="t", version="1", effect="read", retry_policy={"max_attempts": 1})
def records(count: int) -> list:
    return [{"a": 0}] * count


@skill(domain="t", version="1", effect="write")
def write_text(size: int) -> str:
    return "x" * size
