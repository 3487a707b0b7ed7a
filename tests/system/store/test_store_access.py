"""Reaching PostgreSQL: passwords, TLS, PgBouncer and the schema's version."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from harness.certificates import LOOPBACK, Authority
from harness.cli import run_skillway
from harness.postgres import PASSWORD, PgBouncer, Postgres
from harness.router import Router
from harness.waiting import until
from store_support import Ledger, append, status_text, until_answered, wait_until_storing

ENCRYPTED = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{}'"


@pytest.fixture(scope="module")
def authority(module_processes):
    return Authority(module_processes.folder, "authority")


@pytest.fixture(scope="module")
def postgres(module_processes, authority):
    postgres = Postgres(module_processes, "--fsync=off", identity=authority.issue("postgres", LOOPBACK))
    postgres.add_user("app")
    return postgres


@pytest.fixture(scope="module")
def ledger(module_processes):
    return Ledger(module_processes)


def store_error(router):
    router.wait_until_ready()
    return router.get_json("/v1/admin/status")["store"]["error"]


@pytest.mark.parametrize("place", ["url", "variable"])
def test_a_user_who_only_owns_the_database_gets_in_with_a_password(processes, postgres, ledger, place):
    user = f"app:{quote(PASSWORD, safe='')}" if place == "url" else "app"
    variables = {"SKILLWAY_STORE": f"postgres://{user}@127.0.0.1:{postgres.port}/app"}
    if place == "variable":
        variables["PGPASSWORD"] = PASSWORD
    router = Router(processes, workers=[ledger.worker], env=variables)
    wait_until_storing(router)

    assert append(router, place)["ok"]
    assert append(router, place)["meta"]["replayed"]
    assert "s3cret" not in router.get("/v1/admin/status").text + router.process.log.read_text()
    assert "s3cret" not in run_skillway("router", "--help", env=variables).stdout


def test_a_wrong_password_is_named_as_the_cause_and_never_shown(processes, postgres, ledger):
    url = f"postgres://app:hunter2@127.0.0.1:{postgres.port}/app"
    router = Router(processes, "--store", url, workers=[ledger.worker])
    router.wait_until_healthy("ledger.append")

    assert "password authentication failed" in store_error(router)
    refusal = append(router, "wrong password")
    assert (refusal["error"], refusal["executed"]) == ("unavailable", "no")
    assert str(postgres.port) not in refusal["detail"] + router.get("/v1/calls").text
    router.process.wait_for_log("calls cannot be stored")
    shown = [str(refusal), status_text(router), router.metrics(), router.process.log.read_text()]
    assert "hunter2" not in "".join(shown)


def test_a_mistyped_url_stops_the_router_without_being_quoted():
    ran = run_skillway("router", "--listen", "127.0.0.1:0", "--store", "postgres://app:a@hunter2@db/app", status=2)
    assert "percent-encoded" in ran.stderr and "hunter2" not in ran.stderr


@pytest.mark.parametrize(
    ("mode", "is_encrypted"),
    [("disable", "f"), ("prefer", "t"), ("require", "t"), ("verify-ca", "t"), ("verify-full", "t")],
)
def test_tls_follows_sslmode(processes, postgres, authority, mode, is_encrypted):
    url = f"{postgres.url}?sslmode={mode}&sslrootcert={authority.file}&application_name={mode}"
    router = Router(processes, "--store", url)
    assert store_error(router) is None
    assert postgres.sql(ENCRYPTED.format(mode)) == is_encrypted


def test_a_certificate_is_checked_as_far_as_sslmode_says(processes, postgres, authority):
    def error_with(host, mode, trusted):
        url = f"postgres://postgres@{host}:{postgres.port}/postgres?sslmode={mode}&sslrootcert={trusted.file}"
        return store_error(Router(processes, "--store", url))

    assert "certificate" in error_with("127.0.0.1", "verify-ca", Authority(processes.folder, "stranger"))
    # The certificate names only 127.0.0.1.
    assert error_with("localhost", "verify-ca", authority) is None
    assert "not valid for name" in error_with("localhost", "verify-full", authority)


def test_naming_an_authority_is_enough_to_have_the_certificate_checked(processes, postgres):
    stranger = Authority(processes.folder, "stranger")
    assert "certificate" in store_error(Router(processes, "--store", f"{postgres.url}?sslrootcert={stranger.file}"))


def test_required_tls_never_falls_back_to_plain_text(processes):
    router = Router(processes, "--store", f"{Postgres(processes).url}?sslmode=require")
    assert "TLS" in store_error(router)


def test_routers_work_behind_pgbouncer_in_transaction_mode(processes):
    bouncer = PgBouncer(processes, Postgres(processes, "--fsync=off"))
    ledger = Ledger(processes)
    routers = [Router(processes, *bouncer.flags, workers=[ledger.worker]) for _ in range(2)]
    for router in routers:
        wait_until_storing(router)

    entries = [f"entry-{number}" for number in range(50)]
    with ThreadPoolExecutor(8) as pool:
        sent = [
            pool.submit(until_answered, lambda router=router, entry=entry: append(router, entry))
            for entry in entries
            for router in routers
        ]
    assert all(reply.result()["ok"] for reply in sent)
    assert sorted(ledger.entries()) == sorted(entries)
    until(lambda: len(routers[0].get_json("/v1/calls", limit=500)["calls"]) >= len(sent), "the history")


def test_a_router_refuses_to_start_on_a_newer_schema(processes):
    postgres = Postgres(processes, "--fsync=off")
    assert store_error(Router(processes, *postgres.flags)) is None
    postgres.sql("UPDATE skillway_store SET version = 99")

    ran = run_skillway("router", "--listen", "127.0.0.1:0", *postgres.flags, status=2)
    assert "schema 99" in ran.stderr and "upgrade this router" in ran.stderr
