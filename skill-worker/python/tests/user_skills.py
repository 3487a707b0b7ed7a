from skillway import Call, skill


@skill(domain="u", version="1", effect="read")
def who(call: Call) -> dict:
    return {"user": call.user, "session": call.session}


@skill(domain="u", version="1", approval={})
def asks_first() -> None:
    pass
