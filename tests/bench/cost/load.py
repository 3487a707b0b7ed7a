"""Drives one proxy with h2load, and refuses a run in which any call was not a success."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from harness.processes import cpu_seconds, run

from .calls import Call
from .contenders import Proxy
from .failure import Failure

HTTP2_CONNECTIONS = 4
# h2load paces a connection with a timer that fires at most this often.
TICKS_PER_SECOND = 100
WARM_UP_SECONDS = 0.2


@dataclass(frozen=True)
class Burst:
    calls_per_second: float
    cpu_microseconds: float
    # The share of its core that the proxy used. Well under 1, the rate was set by the worker and h2load.
    busy: float


@dataclass(frozen=True)
class Latency:
    calls_per_second: float
    p50_microseconds: float
    p99_microseconds: float
    cpu_microseconds: float


class Load:
    def __init__(self, proxy: Proxy, call: Call, in_flight: int, body: Path) -> None:
        self.proxy = proxy
        self.call = call
        self.in_flight = in_flight
        self.body = body
        body.write_bytes(call.body)
        # A first reply may differ from the rest.
        call.sample(proxy.port)
        self.reply_bytes = call.sample(proxy.port)
        # The latest known top rate. Runs are sized by it, since one that is ended by time leaves calls unanswered.
        self.speed = 0.0

    def warm_up(self) -> None:
        count = self.in_flight
        while True:
            self.speed = self.run(count, self.in_flight, []).calls_per_second
            if count / self.speed >= WARM_UP_SECONDS:
                return
            count = min(count * 10, math.ceil(self.speed * WARM_UP_SECONDS * 1.5))

    def flat_out(self, seconds: float, perf: Path | None) -> Burst:
        profiler = ["perf", "record", "-g", "-o", str(perf), "-p", str(self.proxy.process.pid), "--"]
        burst = self.run(math.ceil(self.speed * seconds), self.in_flight, [], profiler if perf else None)
        self.speed = burst.calls_per_second
        return burst

    def paced(self, seconds: float, rate: float) -> Latency:
        # More connections than this would all fire together, and HTTP/1.1 would meet larger bursts than HTTP/2.
        in_flight = min(self.in_flight, math.ceil(rate / TICKS_PER_SECOND))
        log = self.body.with_suffix(".latency")
        log.unlink(missing_ok=True)
        flags = [f"--rps={rate / self.connections(in_flight)}", f"--log-file={log}"]
        held = self.run(math.ceil(rate * seconds), in_flight, flags)
        took = sorted(int(line.split("\t")[2]) for line in log.read_text().splitlines())
        return Latency(held.calls_per_second, took[len(took) // 2], took[len(took) * 99 // 100], held.cpu_microseconds)

    def connections(self, in_flight: int) -> int:
        return in_flight if self.call.is_http1 else math.gcd(in_flight, HTTP2_CONNECTIONS)

    def run(self, count: int, in_flight: int, flags: list[str], wrapper: list[str] | None = None) -> Burst:
        proxy = self.proxy
        call = self.call
        connections = self.connections(in_flight)
        count = max(count, in_flight)
        command = [*(wrapper or []), "h2load", f"-n{count}", f"-c{connections}", f"-m{in_flight // connections}"]
        command += [f"--header={name}: {value}" for name, value in call.headers.items()]
        command += ["--connection-inactivity-timeout=60", f"--data={self.body}", *flags]
        command += ["--h1"] * call.is_http1 + [f"http://127.0.0.1:{proxy.port}{call.path}"]

        successes_before = proxy.successes()
        measured = proxy.measured()
        cpu = sum(map(cpu_seconds, measured))
        ran = run(*command, status=None, timeout=None)
        cpu = sum(map(cpu_seconds, measured)) - cpu

        summary = re.search(r"([\d.]+) req/s.* (\d+) succeeded.* (\d+) 2xx.*\((\d+)\) data", ran.stdout, re.DOTALL)
        if not summary or int(summary[2]) != count or int(summary[3]) != count:
            raise Failure(f"h2load did not get {count} answers\n{ran.stdout[-1500:]}{ran.stderr[-1500:]}")
        # An error of gRPC or MCP has the status 200 too.
        rate = float(summary[1])
        received = int(summary[4])
        if proxy.router and (counted := proxy.successes() - successes_before) != count:
            raise Failure(f"the router counted {counted} successes in {count} calls")
        if received != count * self.reply_bytes:
            raise Failure(f"{count} replies of {self.reply_bytes} bytes came to {received} bytes")
        return Burst(rate, cpu / count * 1e6, cpu / count * rate)
