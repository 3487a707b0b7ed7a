//! The command line.

use serde_json::{Value, json};

use crate::support::folder::{python, source};
use crate::support::process::skillway;
use crate::support::router::Router;
use crate::support::worker::Worker;
use crate::support::{free_address, weather};
use crate::{assert_has, assert_mentions};

#[tokio::test]
async fn the_demo_shows_every_scene() {
    let demo = skillway(&["demo"]).await;
    assert_eq!(demo.code, 0, "{}{}", demo.stdout, demo.stderr);
    for line in [
        "healthy path",
        "date must be YYYY-MM-DD",
        "without uv_index",
        "killed",
        "endpoint 1 cannot be reached",
        " on 1.1.0",
        "fallback path",
        "replayed",
        "payments that the bank made: 1",
    ] {
        assert_mentions(&demo.stdout, line);
    }
}

#[tokio::test]
async fn contract_check_names_the_file_the_place_and_the_cause() {
    let examples =
        skillway(&["contract", "check", &source("examples"), "--python", &python()]).await;
    assert_eq!(examples.code, 0, "{}", examples.stdout);

    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("a.contract.yaml", "domain: a_b\nname: c\nversion: v1"),
        ("b.contract.json", r#"{"domain": "a", "name": "b_c", "version": "1"}"#),
        ("c.contract.yml", "name: c\nversion: v1\nendpoints:\n- url: http://h\n  timeout: 5"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let checked = skillway(&["contract", "check", folder.path().to_str().unwrap()]).await;
    assert_eq!(checked.code, 1);
    assert_mentions(&checked.stdout, "a.contract.yaml: ok, a_b.c 1.0.0");
    assert_mentions(&checked.stdout, "b.contract.json: a.b_c and a_b.c");
    assert_mentions(
        &checked.stdout,
        "c.contract.yml: endpoints[0].timeout is not a known field; did you mean timeout_ms?",
    );
    let report = skillway(&["contract", "check", "--json", folder.path().to_str().unwrap()]).await;
    assert_eq!(
        serde_json::from_str::<Value>(&report.stdout).unwrap()["files"][2]["problems"][0]["path"],
        "/endpoints/0/timeout"
    );
    assert_eq!(skillway(&["contract", "check", "no-such-file.json"]).await.code, 2);
}

#[tokio::test]
async fn call_list_and_status_have_telling_output_and_exit_codes() {
    let workers = [Worker::start(&[weather(json!({}))]).await];
    let router = Router::before(&workers, "").await;
    let called =
        router.run(r#"call weather.get {"n":123456789012345678901234567890} --version v1"#).await;
    assert_eq!(
        (called.code, called.stdout.trim()),
        (0, r#"{"temperature":21,"uv":3,"echo":{"n":123456789012345678901234567890}}"#)
    );
    assert_mentions(called.stderr, "weather.get 1.0.0, healthy path");
    let failed = router.run("call weather.get [] --json").await;
    assert_eq!(failed.code, 1);
    assert_has(
        &serde_json::from_str(&failed.stdout).unwrap(),
        json!({"error": "invalid_parameters"}),
    );

    assert_mentions(router.run("list").await.stdout, "weather.get  weather_get  1.0.0   1.0.0 (1)");
    let unkeyed = "Writes with no idempotency, which an agent's retry can run again: lab.control.";
    assert_eq!(
        router.run("status").await.stdout,
        format!("2 skills on 1 instance, all well.\n{unkeyed}\n")
    );
    assert_mentions(
        router.run("rollout status weather.get --json").await.stdout,
        r#""state":"none""#,
    );
    assert_eq!(router.run("rollout promote weather.get").await.code, 1);

    let nobody = skillway(&["list", "--router", &free_address()]).await;
    assert_eq!(nobody.code, 2);
    assert_mentions(nobody.stderr, "cannot reach a router");
}
