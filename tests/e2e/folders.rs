//! Python files and other programs in a folder: supervision, reloading and versions.

use std::process::Command;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;

use crate::support::etcd::Etcd;
use crate::support::folder::{Folder, is_running, python};
use crate::support::process::{built, skillway};
use crate::support::router::Router;
use crate::support::traffic::{Traffic, lost};
use crate::support::until;
use crate::{assert_has, assert_mentions};

fn python_file(signature: &str, body: &str) -> String {
    format!(
        "import os, signal, subprocess\r\nfrom skillway import skill\r\n\r\n@skill\r\ndef {signature}:\r\n    {body}\r\n"
    )
}

#[tokio::test]
async fn three_commands_go_from_an_empty_folder_to_a_called_skill() {
    let folder = Folder::new();
    let out = folder.path("").display().to_string();
    let create = [
        "create",
        "--name",
        "get_user_profile",
        "--input",
        "user_id: str, tags: list[str] | None",
        "--output",
        "dict",
        "--out",
        &out,
    ];
    assert_eq!(skillway(&create).await.code, 0);
    let mut router = folder.dev().await;
    router.until_healthy("get_user_profile", 1).await;
    assert_eq!(
        router.run(r#"call get_user_profile {"user_id":"42"}"#).await.stdout,
        "{\"user_id\":\"42\",\"tags\":null}\n"
    );
    assert_mentions(router.run("status").await.stdout, "all well");
    assert_mentions(folder.read("get_user_profile.scenario.yaml"), "user_id");

    folder.write(
        "get_user_profile.py",
        folder.read("get_user_profile.py").replace("user_id: str", "user_id: str, more: int = 0"),
    );
    router.process.announced("arguments.more: is a new optional input", 1).await;
    assert_eq!(
        router.call("get_user_profile", json!({"user_id": "42", "more": 1})).await["ok"],
        true
    );
    let again = skillway(&create).await;
    assert_eq!(again.code, 2);
    assert_mentions(folder.read("get_user_profile.py"), "more: int");
    assert_mentions(
        skillway(&["create", "--name", "a", "--input", "x: strr", "--out", &out]).await.stderr,
        "must be str, int",
    );
}

#[tokio::test]
async fn saving_reloads_with_no_lost_call_and_the_lock_follows_the_contract() {
    let folder = Folder::new();
    let version = |signature: &str, body: &str| {
        python_file(&format!("note(entry: str, sleep_ms: int{signature}) -> int"), body)
    };
    folder.write("note.py", version("", "return 1")).write("helper.py", "N = 3");
    let dir = folder.path("").display().to_string();
    assert_eq!(skillway(&["lock", &dir, "--python", &python()]).await.code, 0);
    let router = folder.dev().await;
    let arguments = json!({"entry": "", "sleep_ms": 0});
    assert_has(
        &router.call_until_ok("note", arguments.clone()).await,
        json!({"result": 1, "meta": {"version": "1.0.0"}}),
    );
    let traffic = Traffic::start(&router.client, "note", 50, 0);
    let until_answer = async |result: u32, version: &str| {
        let is_new = |reply: serde_json::Value| {
            reply["result"] == result && reply["meta"]["version"] == version
        };
        until("the change is served", async || {
            is_new(router.call("note", arguments.clone()).await)
        })
        .await;
    };

    folder.write("note.py", version("", "return 2"));
    until_answer(2, "1.0.0").await;
    folder.write("note.py", version("", "return (("));
    router.until_status_has("SyntaxError").await;
    folder.write("note.py", version(", more: int = 0", "import helper; return helper.N"));
    until_answer(3, "1.1.0").await;
    folder.write("helper.py", "N = 44");
    until_answer(44, "1.1.0").await;
    assert_eq!(lost(&traffic.finish().await), [""; 0]);
    assert_mentions(folder.read("skills.lock"), "1.1.0");
}

#[tokio::test]
async fn each_broken_file_costs_only_itself_and_status_says_why() {
    let folder = Folder::new();
    folder.write("good.py", python_file("good() -> str", "return '天气'"));
    folder.write("importing.py", python_file("importing()", "pass\nimport no_such_module"));
    folder.write(
        "unsound.py",
        python_file("unsound()", "pass").replace("@skill", "@skill(timeout=5)"),
    );
    folder.write("helper.py", "raise SystemExit('only files with the decorator are run')");
    folder.write("half.contract.json", "{");
    folder.write("orphan.contract.yaml", "name: orphan\nversion: v1");
    let router = folder.dev().await;
    assert_has(&router.call_until_ok("good", json!({})).await, json!({"result": "天气"}));
    folder.write("skills.toml", "[programs.a]\ncomand = []");
    for reason in [
        "line 7: ModuleNotFoundError",
        "did you mean timeout_ms?",
        "not JSON",
        "line 2: unknown field `comand`",
    ] {
        router.until_status_has(reason).await;
    }
    assert_mentions(router.run("status").await.stdout, "importing.py");
    assert_has(&router.call("good", json!({})).await, json!({"result": "天气"}));
    folder.remove("skills.toml");
    folder.remove("importing.py");
    router.until_status_has("no function or tool in the folder is default.orphan").await;

    folder
        .write("skills.lock", "<<<<<<< a merge")
        .write("good.py", python_file("good() -> int", "return 1"));
    router.until_status_has("skills.lock").await;
    assert_eq!(folder.read("skills.lock"), "<<<<<<< a merge");
}

#[tokio::test]
async fn a_python_without_the_sdk_is_told_how_to_get_it() {
    let folder = Folder::new();
    assert!(
        Command::new(python())
            .args(["-m", "venv", "--without-pip"])
            .arg(folder.path(".venv"))
            .status()
            .unwrap()
            .success()
    );
    folder.write("good.py", python_file("good()", "pass"));
    let router = Router::start("dev", "", |command| _ = command.arg(folder.path(""))).await;
    router.until_status_has(".venv/bin/python lacks the Skillway SDK").await;
}

#[tokio::test]
async fn a_crashed_child_is_restarted_and_nothing_survives_the_worker() {
    for signal in [SIGTERM, SIGKILL] {
        let (etcd, folder) = (Etcd::start(1).await, Folder::new());
        let stubborn = "subprocess.Popen(['sh', '-c', 'trap \"\" TERM; exec sleep 600']).pid";
        folder.write(
            "family.py",
            python_file(
                "family(die: bool = False)",
                &format!("return os._exit(9) if die else [os.getpid(), {stubborn}]"),
            ),
        );
        let (router, mut worker) = (Router::on(&etcd).await, folder.worker(&etcd));
        let family = async || {
            router.call_until_ok("family", json!({})).await["result"].as_array().unwrap().clone()
        };
        let first = family().await;
        assert_has(
            &router.call("family", json!({"die": true})).await,
            json!({"error": "outcome_unknown"}),
        );
        let second = family().await;
        assert!(second.iter().all(is_running) && !first.iter().any(is_running));

        worker.signal(signal);
        worker.exited().await;
        until("its children are gone", async || !second.iter().any(is_running)).await;
    }
}

#[tokio::test]
async fn a_read_on_a_frozen_child_moves_to_another_worker() {
    let (etcd, folder) = (Etcd::start(1).await, Folder::new());
    let freeze_once = "return os.path.exists('mark') or (open('mark', 'w'), os.kill(os.getpid(), signal.SIGSTOP))";
    folder.write(
        "nap.py",
        python_file("nap()", freeze_once).replace("@skill", "@skill(effect='read')"),
    );
    let (router, _workers) =
        (Router::on(&etcd).await, [folder.worker(&etcd), folder.worker(&etcd)]);
    router.until_healthy("nap", 2).await;
    assert_has(
        &router.call("nap", json!({})).await,
        json!({"result": true, "meta": {"attempts": 2}}),
    );
}

#[tokio::test]
async fn skills_toml_starts_a_program_and_a_contract_file_adds_to_its_skill() {
    let folder = Folder::new();
    let program = built("examples/rust_worker").get_program().to_owned();
    folder
        .write("skills.toml", format!("\u{feff}[programs.weather]\r\ncommand = [{program:?}]\r\n"));
    folder.write(
        "get.contract.yaml",
        "domain: weather\nname: get\nversion: 3.0.0\nerrors: {name_too_long: {hint: Shorten it.}}",
    );
    let router = folder.dev().await;
    assert_has(
        &router.call_until_ok("weather.get", json!({"city": "Lima"})).await,
        json!({"meta": {"version": "3.0.0", "path": "healthy"}}),
    );
    assert_has(
        &router.call("weather.get", json!({"city": "o".repeat(300)})).await,
        json!({"hint": "Shorten it.", "executed": "no"}),
    );
    folder.write("uv-feed-down", "");
    until("it is degraded", async || {
        router.call("weather.get", json!({"city": "Lima"})).await["meta"]["missing_capabilities"]
            == json!(["uv_index"])
    })
    .await;
}
