"""A version's life on a router: the publish gate, drafts, deprecation and retirement."""

import json

import pytest

from harness.cli import run_skillway
from harness.waiting import until
from releases_support import Fleet, actions, breaking, contract, schema, shipped, write_contract


@pytest.fixture(scope="module")
def fleet(module_processes):
    return Fleet(module_processes, routers=1)


def report_on(fleet, folder, document, expected):
    """Runs `skillway test` on a folder with this contract and one scenario, for its report."""
    write_contract(folder, document)
    scenario = {"name": "a shipped order", "arguments": {"order": "A1"}, "expect": {"result": {"status": expected}}}
    suite = {"skill": f"order.{document['name']}", "scenarios": [scenario]}
    (folder / "order.scenario.json").write_text(json.dumps(suite))
    flags = ["--load", "300ms", "--report", folder / "report.json"]
    status = int(expected != "shipped")
    run_skillway("test", folder, *flags, status=status, env={"BACKEND": fleet.url_for(shipped)})
    return folder / "report.json"


def test_a_diff_against_the_router_has_a_witness_that_the_router_confirms(fleet, tmp_path):
    skill = "order.compared"
    fleet.serve(contract(skill, "1.0.0"))
    new = breaking(skill)
    diff = fleet.report("contract", "diff", write_contract(tmp_path, new), status=1)
    fleet.serve(new)
    assert fleet.report("contract", "diff", skill, f"{skill}@2.0.0", status=1) == diff
    old_reply, new_reply = (fleet.call(skill, version=it, **diff["changes"][0]["witness"]) for it in ("v1", "v2"))
    assert old_reply["ok"] and new_reply["error"] == "invalid_parameters"
    fleet.cli("contract", "diff", skill, f"{skill}@3.0.0", status=2)


def test_publish_needs_a_passing_report_on_this_very_contract_and_archives_it_with_its_baseline(fleet, tmp_path):
    skill = "order.gated"
    document = contract(skill, "1.0.0", qos={"p95_latency_ms": 20_000})
    file = write_contract(tmp_path, document)
    archive = ["--archive", tmp_path / "contracts"]
    edited = write_contract(tmp_path / "edited", document | {"description": "Other words."})
    failed, passed = (report_on(fleet, tmp_path / it, document, it) for it in ("lost", "shipped"))

    assert "did not pass" in fleet.cli("contract", "publish", file, "--report", failed, *archive, status=1).stderr
    assert "does not cover" in fleet.cli("contract", "publish", edited, "--report", passed, *archive, status=1).stderr
    assert not fleet.instances(skill) and not (tmp_path / "contracts").exists()

    assert fleet.report("contract", "publish", file, "--report", passed, *archive)["new"]
    assert not fleet.report("contract", "publish", file, "--report", passed, *archive)["new"]
    assert fleet.instances(skill) == {"1.0.0": 0}
    entry = json.loads((tmp_path / "contracts" / skill / "v1.0.0.json").read_text())
    assert entry["contract"]["qos"] == document["qos"]
    assert entry["baseline"]
    assert [(report["tool"], report["ok"]) for report in entry["reports"]] == [("test", True)]


def test_publish_refuses_a_small_bump_and_other_content_under_a_known_version(fleet, tmp_path):
    skill = "order.bumped"
    fleet.cli("contract", "publish", write_contract(tmp_path, contract(skill, "1.0.0")))
    refusal = fleet.cli("contract", "publish", write_contract(tmp_path, breaking(skill, "1.1.0")), status=1)
    assert "use 2.0.0" in refusal.stderr
    fleet.cli(
        "contract", "publish", write_contract(tmp_path, contract(skill, "1.0.0", description="Other words.")), status=1
    )
    assert fleet.instances(skill) == {"1.0.0": 0}


def test_publish_fails_until_consumers_agree_and_their_answer_serves_the_rollout(fleet, tmp_path):
    skill = "order.awaited"
    fleet.serve(contract(skill, "1.0.0"))
    fleet.call(skill, "billing")
    publish = ["contract", "publish", write_contract(tmp_path, breaking(skill)), "--archive", tmp_path / "contracts"]
    assert fleet.report(*publish, status=1)["waiting_for"] == ["billing"]
    assert not (tmp_path / "contracts").exists()

    fleet.cli("consumer", "accept", skill, caller="billing")
    fleet.cli(*publish)
    assert (tmp_path / "contracts" / skill / "v2.0.0.json").exists()
    assert fleet.rollout(skill)["state"] == "none"
    assert fleet.report("rollout", "start", skill, "--to", "2.0.0", "--percent", "10")["state"] == "running"


def test_a_draft_is_reviewed_ahead_and_only_an_exact_pin_reaches_it(fleet, tmp_path):
    skill = "order.drafted"
    fleet.serve(contract(skill, "1.0.0"))
    fleet.call(skill, "billing")
    file = write_contract(tmp_path, breaking(skill))
    assert fleet.report("contract", "publish", file, "--draft")["state"] == {"state": "draft"}
    assert f"{skill} 1.0.0 to 2.0.0" in fleet.cli("consumer", "pending", caller="billing").stdout

    fleet.serve(breaking(skill))
    reached = [fleet.versions_reached(skill, "billing", version=it) for it in (None, ">=1", "v2", "v2.0.0")]
    assert reached == [{"1.0.0"}, {"1.0.0"}, {"version_not_found"}, {"2.0.0"}]
    assert fleet.report("contract", "publish", file, status=1)["state"] == {"state": "draft"}

    fleet.cli("consumer", "accept", skill, caller="billing")
    assert fleet.report("contract", "publish", file)["state"] == {"state": "active"}
    assert fleet.versions_reached(skill, "billing", version="v2") == {"2.0.0"}
    assert fleet.versions_reached(skill, "billing") == {"1.0.0"}


def test_a_version_in_service_cannot_become_a_draft(fleet, tmp_path):
    skill = "order.late"
    fleet.serve(contract(skill, "1.0.0"))
    fleet.serve(breaking(skill))
    refusal = fleet.cli("contract", "publish", write_contract(tmp_path, breaking(skill)), "--draft", status=1)
    assert "draft" in refusal.stderr


def test_deprecation_does_not_put_a_draft_in_service(fleet, tmp_path):
    skill = "order.unready"
    fleet.cli("contract", "publish", write_contract(tmp_path, contract(skill, "1.0.0")))
    fleet.cli("contract", "publish", write_contract(tmp_path, breaking(skill)), "--draft")
    assert "draft" in fleet.cli("contract", "deprecate", skill, "2.0.0", "--undo", status=1).stderr


def test_callers_of_a_deprecated_version_are_served_and_told(fleet):
    skill = "order.aging"
    fleet.serve(contract(skill, "1.0.0"))
    fleet.cli("contract", "deprecate", f"{skill}@1.0.0", "--until", "2999-01-31")
    reply = fleet.call(skill)
    assert reply["ok"] and "2999-01-31" in reply["meta"]["notice"]
    fleet.cli("contract", "deprecate", f"{skill}@1.0.0", "--undo")
    assert not fleet.call(skill)["meta"].get("notice")
    assert actions(fleet.history(skill)) == [("owner", "deprecate"), ("owner", "activate")]


def test_retire_is_refused_while_a_version_is_in_use_and_the_archive_keeps_it(fleet, tmp_path):
    skill = "order.retired"
    archive = ["--archive", tmp_path / "contracts"]
    fleet.serve(contract(skill, "1.0.0"))
    fleet.serve(contract(skill, "1.1.0"))

    def refusal(*arguments):
        return fleet.cli("contract", "retire", skill, *arguments, *archive, status=1).stderr

    fleet.cli("rollout", "start", skill, "--to", "1.1.0", "--percent", "10")
    assert "name no version" in refusal("1.0.0", "--force")
    assert "canary" in refusal("1.1.0", "--force")
    fleet.cli("rollout", "promote", skill)
    fleet.call(skill, "reports", version="v1.0.0")
    assert "reports asked for it" in refusal("1.0.0")

    fleet.cli("contract", "retire", skill, "1.0.0", "--force", "--reason", "reports is gone", *archive)
    assert fleet.instances(skill) == {"1.1.0": 1}
    assert fleet.call(skill, version="v1.0.0")["error"] == "version_not_found"
    assert fleet.history(skill)[-1]["detail"] == "forced reports is gone"
    assert "retired" in fleet.cli("rollout", "rollback", skill, status=1).stderr
    assert (
        "retired" in fleet.cli("contract", "publish", tmp_path / "contracts" / skill / "v1.0.0.json", status=1).stderr
    )


def test_retire_is_refused_while_a_fallback_needs_the_version(fleet, tmp_path):
    skill = "order.backup"
    for version in ("1.0.0", "2.0.0"):
        fleet.cli(
            "contract", "publish", write_contract(tmp_path, contract(skill, version, output_schema=schema("status")))
        )
    front = contract("order.front", "1.0.0", fallback=[{"skill": skill, "version": "v2"}])
    fleet.cli("contract", "publish", write_contract(tmp_path, front))
    assert "order.front 1.0.0 depends on it" in fleet.cli("contract", "retire", skill, "2.0.0", status=1).stderr


def test_settings_take_effect_without_a_new_version_and_are_in_the_history(fleet):
    skill = "order.tuned"
    fleet.serve(contract(skill, "1.0.0"))
    assert "scope" in fleet.cli("rollout", "override", skill, '{"scope": []}', status=1).stderr
    fleet.cli("rollout", "override", skill, '{"scopes": ["orders:read"]}')
    until(lambda: fleet.call(skill).get("error") == "permission_denied")
    fleet.cli("rollout", "override", skill, "null")
    until(lambda: fleet.call(skill)["ok"])
    assert [event["detail"] for event in fleet.history(skill)] == ['{"scopes":["orders:read"]}', "removed"]


def test_the_history_of_a_misspelt_skill_is_an_error(fleet):
    assert fleet.report("rollout", "history", "order.misspelt", status=1)["error"] == "skill_not_found"
