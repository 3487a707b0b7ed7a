from skillway import skill


@skill(domain="t", version="1", effect="read")
def text(size: int) -> str:
    return "x" * size
