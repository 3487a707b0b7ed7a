"""Starting nginx as a load balancer in front of routers."""

from collections.abc import Sequence
from typing import NamedTuple

from .certificates import Identity
from .client import RouterClient
from .files import json_lines
from .ports import free_address
from .processes import Processes
from .servers import WebServer

# What nginx sends as the Host, unless it is told otherwise.
UPSTREAM = "routers"
USUAL_SETTINGS = """
    proxy_http_version 1.1;
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
"""

_CONFIG = """
daemon off;
# Otherwise its workers would outlive a kill.
master_process off;
pid {name}.pid;
events {{}}
http {{
    log_format passed escape=json '["$request_method", "$request_uri", "$upstream_addr"]';
    access_log {name}.jsonl passed;
    # By default these are folders of the system's.
    client_body_temp_path {name}-body;
    proxy_temp_path {name}-proxy;
    fastcgi_temp_path {name}-fastcgi;
    scgi_temp_path {name}-scgi;
    uwsgi_temp_path {name}-uwsgi;
    upstream {upstream} {{
        {servers}
    }}
    server {{
        {listen}
        location {prefix}/ {{
            proxy_pass http://{upstream}/;
            {settings}
        }}
    }}
}}
"""


class Passed(NamedTuple):
    """A request that has been answered. `upstream` has the address of each router that was tried."""

    method: str
    path: str
    upstream: str


class Nginx:
    """Gives requests under `url` to the routers in turn. With an `identity` it ends TLS, and may offer `http2`.

    `address` is for a test whose routers must know it before they start.
    """

    def __init__(
        self,
        processes: Processes,
        routers: Sequence[RouterClient | WebServer],
        *,
        address: str | None = None,
        identity: Identity | None = None,
        http2: bool = False,
        prefix: str = "",
        settings: str = USUAL_SETTINGS,
    ) -> None:
        name = processes.unused_name("nginx")
        address = address or free_address()
        self.url = f"{'https' if identity else 'http'}://{address}{prefix}"
        self._access_log = processes.folder / f"{name}.jsonl"

        listen = f"listen {address};"
        if identity:
            options = "ssl http2" if http2 else "ssl"
            listen = f"listen {address} {options}; ssl_certificate {identity.cert}; ssl_certificate_key {identity.key};"
        servers = " ".join(f"server {router.address};" for router in routers)
        config = processes.folder / f"{name}.conf"
        config.write_text(
            _CONFIG.format(
                name=name, upstream=UPSTREAM, servers=servers, listen=listen, prefix=prefix, settings=settings
            )
        )
        self.process = processes.start(name, "nginx", "-p", processes.folder, "-c", config, "-e", "stderr")
        self.process.wait_for_port(int(address.rpartition(":")[2]))

    def passed(self) -> list[Passed]:
        return [Passed(*line) for line in json_lines(self._access_log)]
