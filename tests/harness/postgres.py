"""Starting PostgreSQL, and PgBouncer in front of it."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

from .certificates import Identity
from .paths import ROOT
from .ports import free_port
from .processes import Processes, Word, run

# It has characters that mean something in a URL.
PASSWORD = "s3cret/p@ss word"


def _folder_for_the_server(processes: Processes) -> Path:
    """When tests run as root the server does not, and so it cannot enter pytest's folders."""
    return Path(processes.enter_context(tempfile.TemporaryDirectory(prefix="skillway-postgres-")))


class Postgres:
    """A server that is ready, and serves TLS if it is given an `identity`. `flags` lead a router to it.

    The user "postgres" needs no password. `add_user` makes one that does.
    """

    def __init__(self, processes: Processes, *postgres_flags: Word, identity: Identity | None = None) -> None:
        self._processes = processes
        self.port = free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self.flags: list[Word] = ["--store", self.url]

        folder = _folder_for_the_server(processes)
        self._command: list[Word] = [ROOT / "scripts/postgres-for-tests", folder, self.port, *postgres_flags]
        if identity:
            shutil.copy(identity.cert, folder / "server.crt")
            shutil.copy(identity.key, folder / "server.key")
            (folder / "server.key").chmod(0o600)
            self._command += ["--ssl=on", "--ssl_cert_file=../server.crt", "--ssl_key_file=../server.key"]
        self.start()

    def start(self) -> None:
        """Also after a `crash`."""
        self.process = self._processes.start("postgres", *self._command)
        # SIGKILL would leave its children and its shared memory behind.
        self._processes.callback(self.crash)
        self.process.wait_for_log("ready to accept connections")

    def crash(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def sql(self, statement: str) -> str:
        """Its rows, one to a line."""
        return run("psql", self.url, "--no-psqlrc", "--no-align", "--tuples-only", "-c", statement).stdout.strip()

    def lock(self, table: str) -> None:
        """Every statement on it waits from now on."""
        holder = self._processes.start("lock", "psql", self.url, "-c", f"BEGIN; LOCK {table}; SELECT pg_sleep(600)")
        holder.until(lambda: self.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"), "the lock")

    def add_user(self, name: str, password: str = PASSWORD) -> None:
        """It owns a database of the same name, and has no other rights."""
        quoted = password.replace("'", "''")
        self.sql(f"CREATE USER {name} PASSWORD '{quoted}'")
        self.sql(f"CREATE DATABASE {name} OWNER {name}")


class PgBouncer:
    """In transaction mode, with so few connections that each serves many clients in turn."""

    def __init__(self, processes: Processes, postgres: Postgres) -> None:
        port = free_port()
        self.flags: list[Word] = ["--store", f"postgres://postgres@127.0.0.1:{port}/postgres"]

        folder = _folder_for_the_server(processes)
        folder.chmod(0o755)
        (folder / "pgbouncer.ini").write_text(f"""
[databases]
postgres = host=127.0.0.1 port={postgres.port} user=postgres

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
""")
        # Debian keeps it off a user's PATH, and it refuses to run as root.
        program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
        as_user = ["--user", "postgres"] if os.geteuid() == 0 else []
        self.process = processes.start("pgbouncer", program, *as_user, folder / "pgbouncer.ini")
        self.process.wait_for_port(port)
