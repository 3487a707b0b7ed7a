"""Two routers on one etcd, with skills that fail in each way that the console has to tell apart."""

import threading

from console_support import ConsoleRouter, contract
from harness.callers import callers, key_of
from harness.etcd import Etcd
from harness.files import write_files
from harness.ports import free_address
from harness.servers import Response, WebServer
from harness.waiting import PATIENCE
from harness.workers import start_folder_worker

SKILLS = """
    import asyncio
    from pathlib import Path
    from skillway import SkillError, skill

    READ = {"effect": "read", "retry_policy": {"max_attempts": 1}}

    @skill(domain="stock", **READ)
    async def get_quote(symbol: str) -> float:
        raise SkillError("unknown_symbol", f"nobody lists {symbol}")

    @skill(domain="stock", **READ)
    async def trade() -> bool:
        raise SkillError("market_closed", "come back tomorrow")

    @skill(domain="stock", **READ)
    async def forecast() -> float:
        await asyncio.sleep(600)

    @skill(domain="stock", **READ)
    async def news() -> str:
        raise RuntimeError("the feed is down")

    @skill(domain="weather", fallback=[{"skill": "weather.backup"}], **READ)
    async def get(city: str) -> int:
        raise RuntimeError("the backend is down")

    @skill(domain="weather", **READ)
    async def backup(city: str) -> int:
        return 21

    @skill(domain="moon", **READ)
    async def rise() -> int:
        return 19

    @skill(domain="tide", **READ)
    async def height() -> int:
        if Path(__file__).with_name("broken").exists():
            raise RuntimeError("the gauge is down")
        return 3
"""
SERVED = [
    *["stock.get_quote", "stock.trade", "stock.forecast", "stock.news", "weather.get", "weather.backup"],
    *["moon.rise", "tide.height", "ship.rate", "ship.track"],
]
LIMITS = """
[skills."ship.track"]
max_concurrency = 1

[quotas.almanac]
skills = ["moon.rise"]
per_second = 0.01
"""


class TwoRouters:
    """The caller `sailor` may call only `tide.*`.

    `tide.height` fails while the file `broken` exists. `ship.track` answers once `may_track` is set.
    """

    def __init__(self, processes):
        self.etcd = Etcd(processes)
        self.may_track = threading.Event()
        self.vendor = processes.enter_context(WebServer(self._answer))
        url = self.vendor.url
        rate = contract("ship.rate", endpoints=[{"url": f"http://{free_address()}/rate"}, {"url": f"{url}/rate"}])
        track = contract("ship.track", endpoints=[{"url": f"{url}/track"}])
        files = {"skills.py": SKILLS, "rate.contract.json": rate, "track.contract.json": track}
        folder = write_files(processes.folder / "skills", files)
        self.broken = folder / "broken"
        start_folder_worker(processes, folder, *self.etcd.flags)

        config = callers(admin="admin = true", sailor='skills = ["tide.*"]') + LIMITS
        self.a = ConsoleRouter(processes, *self.etcd.flags, config=config, token=key_of("admin"), name="a")
        self.b = ConsoleRouter(processes, *self.etcd.flags, config=config, token=key_of("admin"), name="b")
        for skill in SERVED:
            self.a.wait_until_healthy(skill)
            self.b.wait_until_healthy(skill)

    def _answer(self, request):
        if request.path.startswith("/track"):
            self.may_track.wait(PATIENCE)
        return Response({})
