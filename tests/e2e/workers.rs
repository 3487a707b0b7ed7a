//! The worker's side: the SDK, the handshake, and a worker in another language.

use std::path::Path;
use std::process::Command;

use futures_util::future::join_all;
use serde_json::json;
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::skill_worker_client::SkillWorkerClient;
use skillway_proto::v1::{InvokeRequest, ProbeRequest, Status};

use crate::support::etcd::Etcd;
use crate::support::process::{Process, built};
use crate::support::router::Router;
use crate::support::worker::Worker;
use crate::support::{until, weather};
use crate::{assert_has, assert_mentions};

async fn python_worker() -> (Process, String) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut command = Command::new(root.join(".venv/bin/python"));
    command
        .arg(root.join("tests/python_worker/worker.py"))
        .arg(root.join("proto/protos/skillway/v1/skillway.proto"));
    let mut process = Process::spawn(&mut command);
    let address = process.announced("listening on ", 1).await.remove(0);
    (process, address)
}

#[tokio::test]
async fn a_python_worker_is_called_directly_and_probed_as_the_flag_says() {
    let (_python, address) = python_worker().await;
    let start = async |max_age| {
        let config = "probe_timeout_ms = 20000";
        let router = Router::start("router", config, |c| {
            _ = c.args(["--worker", &address, "--probe-max-age-ms", max_age])
        })
        .await;
        router.until_healthy("text.shout", 1).await;
        router
    };
    let probes = async |router: &Router| {
        router.call("text.shout", json!({"text": "hi"})).await["result"]["probes"].as_u64().unwrap()
    };

    let router = start("600000").await;
    let counts = join_all((0..20).map(|_| probes(&router))).await;
    // The watch on slow calls can add a probe or two on a busy machine.
    assert!(counts.iter().all(|count| (1..5).contains(count)), "{counts:?}");
    assert_has(
        &router.call("text_shout", json!({"text": "grüß"})).await,
        json!({"result": {"text": "GRÜSS"}}),
    );
    assert_has(
        &router.call("text.shout", json!({"text": ""})).await,
        json!({"error": "empty", "detail": "nothing to shout"}),
    );

    let router = start("0").await;
    let mut before = probes(&router).await;
    for _ in 0..10 {
        let now = probes(&router).await;
        assert!(now > std::mem::replace(&mut before, now));
    }
}

#[tokio::test]
async fn a_python_worker_is_published_by_attach_and_called_at_its_own_address() {
    let (etcd, (_python, address)) = (Etcd::start(1).await, python_worker().await);
    let mut attach = Process::spawn(built("skillway").args([
        "worker",
        "--attach",
        &address,
        "--etcd",
        &etcd.urls(),
    ]));
    let router = Router::on(&etcd).await;
    router.until_healthy("text.shout", 1).await;
    assert_has(
        &router.call("text.shout", json!({"text": "hi"})).await,
        json!({"result": {"text": "HI"}, "meta": {"instance": address}}),
    );
    // The worker still answers, but it was withdrawn on purpose.
    attach.terminate().await;
    router.until_healthy("text.shout", 0).await;
}

#[tokio::test]
async fn a_typed_function_gets_schemas_a_guard_and_a_health_check() {
    let folder = tempfile::tempdir().unwrap();
    let mut worker = Process::spawn(built("examples/rust_worker").current_dir(&folder));
    let address = worker.announced("listening on ", 1).await.remove(0);
    let router =
        Router::start("router", "", |command| _ = command.args(["--worker", &address])).await;
    router.until_healthy("weather.get", 1).await;
    assert_has(
        &router.call("weather.get", json!({"city": "Lima"})).await,
        json!({"result": {"temperature": 24, "uv_index": 9}}),
    );
    assert_mentions(
        &router.call("weather.get", json!({"City": "Lima"})).await["detail"],
        "did you mean city?",
    );
    assert_has(
        &router.call("weather.get", json!({"city": "Ys"})).await,
        json!({"error": "unknown_city", "hint": "Try Oslo or Lima."}),
    );
    assert_has(
        &router.call("weather.get", json!({"city": "o".repeat(300)})).await,
        json!({"error": "name_too_long", "executed": "no"}),
    );

    std::fs::write(folder.path().join("uv-feed-down"), "").unwrap();
    until("it is degraded", async || {
        router.call("weather.get", json!({"city": "Lima"})).await["result"]
            == json!({"temperature": 24})
    })
    .await;
}

#[tokio::test]
async fn a_degraded_worker_refuses_in_band_before_running_anything() {
    let worker = Worker::start(&[weather(json!({}))]).await;
    worker.set(json!({"health": "degraded"})).await;
    let mut client =
        SkillWorkerClient::connect(format!("http://{}", worker.address)).await.unwrap();
    let probe = ProbeRequest { skill: "weather.get".into(), version: "1.0.0".into() };
    until("it is degraded", async || {
        client.probe(probe.clone()).await.unwrap().get_ref().health[0].status() == Status::Degraded
    })
    .await;
    for (accept_degraded, required, is_refused) in
        [(false, None, true), (true, Some("uv_index"), true), (true, None, false)]
    {
        assert_eq!(worker.count("runs").await, 0);
        let required_capabilities = required.into_iter().map(String::from).collect();
        let request = InvokeRequest {
            skill: "weather.get".into(),
            arguments: "{}".into(),
            accept_degraded,
            required_capabilities,
            ..Default::default()
        };
        let reply = client.invoke(request).await.unwrap().into_inner();
        assert_eq!(
            (matches!(reply.outcome, Some(Outcome::Refused(_))), reply.health.unwrap().status()),
            (is_refused, Status::Degraded)
        );
    }
}

#[tokio::test]
async fn a_panic_is_a_fault_that_the_worker_survives() {
    let workers = [Worker::start(&[weather(json!({"retry_policy": {"max_attempts": 1}}))]).await];
    let router = Router::before(&workers, "").await;
    assert_has(
        &router.call("weather.get", json!({"panic": true})).await,
        json!({"error": "execution_failed", "detail": "the skill panicked"}),
    );
    assert_has(&router.call("weather.get", json!({})).await, json!({"ok": true}));
}

#[tokio::test]
async fn a_worker_with_a_token_serves_only_routers_that_have_it() {
    let etcd = Etcd::start(1).await;
    let join = |token: &'static str| {
        let urls = etcd.urls();
        move |command: &mut Command| {
            _ = command.args(["--etcd", &urls]).env("SKILLWAY_WORKER_TOKEN", token)
        }
    };
    let _worker = Worker::start_with(&[weather(json!({}))], join("right-secret")).await;
    let (right, wrong) = (
        Router::start("router", "", join("right-secret")).await,
        Router::start("router", "", join("wrong-secret")).await,
    );
    right.until_healthy("weather.get", 1).await;
    wrong.until_healthy("weather.get", 1).await;
    assert_has(&right.call("weather.get", json!({})).await, json!({"ok": true}));
    assert_mentions(&wrong.call("weather.get", json!({})).await["detail"], "SKILLWAY_WORKER_TOKEN");
    assert!(
        !format!("{}{}{:?}", wrong.process.output(), wrong.log_text(), etcd.records("/").await)
            .contains("-secret")
    );
}

#[tokio::test]
async fn a_workers_own_limits_on_streams_and_size_cost_no_other_call() {
    let (_python, address) = python_worker().await;
    let router =
        Router::start("router", "", |command| _ = command.args(["--worker", &address])).await;
    router.until_healthy("text.shout", 1).await;
    // Each of these waits for all the others, so they finish only if none is queued behind the limit of four.
    for reply in
        join_all((0..10).map(|_| router.call("text.shout", json!({"text": "together"})))).await
    {
        assert_has(&reply, json!({"ok": true}));
    }
    let huge = router.call("text.shout", json!({"text": "a".repeat((4 << 20) - 20)})).await;
    assert_has(&huge, json!({"error": "too_large", "executed": "no"}));
    assert_has(&router.instances("text.shout").await[0], json!({"last_fault": ""}));
}

#[tokio::test]
async fn the_rust_sdks_folder_is_read_only_for_a_read_and_leads_nowhere_else() {
    use skillway_proto::v1::invoke_response::Outcome;
    use skillway_worker::{Call, Skill};

    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("root");
    std::fs::create_dir(&root).unwrap();
    std::fs::write(root.join("inside"), "").unwrap();
    std::fs::write(outer.path().join("secret"), "").unwrap();
    std::os::unix::fs::symlink("../secret", root.join("link")).unwrap();
    let secret = outer.path().join("secret");
    let skill = |effect: &str| {
        let contract = json!({"name": effect, "version": "1.0.0", "effect": effect, "injected": ["root"], "permissions": {"paths": {"path": "root"}},
"input_schema": {"properties": {"path": {"type": "string"}, "root": {"type": "string"}}}});
        let secret = secret.clone();
        Skill::raw(
            &skillway_contracts::Contract::from_value(contract).unwrap(),
            move |call: Call| {
                let secret = secret.display().to_string();
                async move {
                    let folder = call.folder("path")?;
                    let opens = ["inside", "../secret", "link", &secret]
                        .map(|path| folder.open(path).is_ok());
                    let writes = folder.writable().and_then(|dir| dir.write("new", "")).is_ok();
                    Ok(json!({"opens": opens, "writes": writes, "names": folder.list(".")?})
                        .to_string()
                        .into())
                }
            },
        )
    };
    let worker = skillway_worker::Worker::new().skill(skill("read")).skill(skill("write"));
    let serving = worker.serve(&Default::default()).await.unwrap();
    for (id, writes, names) in [
        ("default.read", false, json!(["inside", "link"])),
        ("default.write", true, json!(["inside", "link", "new"])),
    ] {
        let reply = crate::support::worker::invoke(
            serving.address(),
            id,
            &json!({"path": "inside", "root": root}),
        )
        .await;
        let Some(Outcome::Result(result)) = reply.outcome else { panic!("{reply:?}") };
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&result).unwrap(),
            json!({"opens": [true, false, false, false], "writes": writes, "names": names})
        );
    }
}
