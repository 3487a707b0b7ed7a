//! Skills that are only a contract, and `skillway dev`.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::Request;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::etcd::Etcd;
use crate::support::process::{Process, built};
use crate::support::router::Router;
use crate::support::{free_address, merged, until};
use crate::{assert_has, assert_mentions};

/// An HTTP server that gives one answer to everything, and keeps what it was asked.
#[derive(Clone, Default)]
pub(crate) struct Backend {
    pub(crate) url: String,
    answer: Arc<Mutex<(u16, String)>>,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Backend {
    pub(crate) async fn start(status: u16, body: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let backend =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), ..Self::default() };
        backend.answer(status, body);
        let Self { answer, seen, .. } = backend.clone();
        let handle = async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            if head.method != "HEAD" {
                seen.lock().unwrap().push(format!(
                    "{} {} {} {:?}",
                    head.method,
                    head.uri,
                    String::from_utf8_lossy(&body),
                    head.headers
                ));
            }
            let (status, body) = answer.lock().unwrap().clone();
            (axum::http::StatusCode::from_u16(status).unwrap(), [("location", body.clone())], body)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        backend
    }

    fn answer(&self, status: u16, body: &str) {
        *self.answer.lock().unwrap() = (status, body.into());
    }

    pub(crate) fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }
}

fn save(folder: &TempDir, keys: Value) {
    let contract = merged(json!({"name": "rates", "version": "1.0.0"}), keys);
    std::fs::write(
        folder.path().join(format!("{}.contract.json", contract["name"].as_str().unwrap())),
        contract.to_string(),
    )
    .unwrap();
}

async fn dev(keys: Value, config: &str) -> (TempDir, Router) {
    let folder = TempDir::new().unwrap();
    save(&folder, keys);
    let router = Router::start("dev", config, |command| _ = command.arg(folder.path())).await;
    (folder, router)
}

#[tokio::test]
async fn a_contract_alone_is_a_running_skill_and_reloads_on_save() {
    let backend = Backend::start(200, r#"{"rate": 1.09, "spread": 0.01}"#).await;
    let mut contract = json!({
        "name": "get_exchange_rate", "version": "v1.4.0",
        "endpoints": [{"method": "GET", "url": format!("{}/latest", backend.url), "timeout_ms": 2000,
                       "retry_policy": {"max_attempts": 3, "backoff_factor": 2.0}}],
        "capabilities": ["rate", "spread"], "qos": {"p95_latency_ms": 800, "availability": "99.9%"},
    });
    let (folder, router) = dev(contract.clone(), "").await;
    let call = async || router.call("get_exchange_rate", json!({"base": "EUR"})).await;
    assert_has(
        &call().await,
        json!({"result": {"rate": 1.09}, "meta": {"version": "1.4.0", "path": "healthy"}}),
    );
    assert_mentions(&backend.seen()[0], "GET /latest?base=EUR ");

    contract["endpoints"][0]["result"] = "$.rate".into();
    contract["input_schema"] = json!({"properties": {"base": {}}});
    save(&folder, contract.clone());
    until("the same version is replaced", async || call().await["result"] == 1.09).await;
    until("its new schema holds", async || {
        router.call("get_exchange_rate", json!({"x": 1})).await["error"] == "invalid_parameters"
    })
    .await;
    save(&folder, merged(contract.clone(), json!({"version": "2.0.0"})));
    until("a new version is followed", async || call().await["meta"]["version"] == "2.0.0").await;
    save(&folder, merged(contract, json!({"timeout": 1})));
    until("the mistake is reported", async || {
        router.process.output().contains("did you mean timeout_ms?")
    })
    .await;
    assert_has(&call().await, json!({"ok": true}));
}

#[tokio::test]
async fn a_backup_source_answers_while_the_first_is_down() {
    let (first, backup) =
        (Backend::start(500, "").await, Backend::start(200, r#"{"rate": 2}"#).await);
    let keys = json!({"endpoints": [{"url": first.url}, {"url": backup.url}], "capabilities": ["rate"], "output_schema": {"required": ["rate"]}});
    let (_folder, router) = dev(keys, "").await;
    let from_backup = json!({"result": {"rate": 2}, "meta": {"path": "degraded", "attempts": 1, "missing_capabilities": []}});
    assert_has(
        &router.call_with("rates", json!({}), &[("x-skill-require", "rate")]).await,
        from_backup.clone(),
    );
    assert_mentions(router.run("status").await.stdout, "endpoint 1 answered 500");

    first.answer(200, r#"{"rate": 1}"#);
    until("the first is used again", async || {
        router.call("rates", json!({})).await["meta"]["path"] == "healthy"
    })
    .await;
    first.answer(200, r#"{"maintenance": true}"#);
    assert_has(&router.call("rates", json!({})).await, from_backup);
}

#[tokio::test]
async fn a_health_url_takes_a_skill_out_and_back_with_no_calls() {
    let backend = Backend::start(503, "{}").await;
    let (_folder, router) = dev(
        json!({"endpoints": [{"url": backend.url, "health": format!("{}/up", backend.url)}]}),
        "",
    )
    .await;
    router
        .until_all(
            "rates",
            1,
            "reason",
            "endpoint 1: its health URL answers 503 Service Unavailable",
        )
        .await;
    assert_has(&router.call("rates", json!({})).await, json!({"error": "unavailable"}));
    backend.answer(200, "{}");
    router.until_healthy("rates", 1).await;
    assert!(backend.seen().is_empty());
}

#[tokio::test]
async fn a_write_moves_to_the_next_source_only_if_it_was_never_sent() {
    let (failing, spare) = (Backend::start(500, "").await, Backend::start(200, "{}").await);
    let urls = [format!("http://{}", free_address()), failing.url.clone(), spare.url.clone()];
    let (_folder, router) = dev(json!({"endpoints": urls.map(|url| json!({"method": "POST", "url": format!("{url}/orders/{{id}}")}))}), "").await;
    let reply = router
        .client
        .call("rates", r#"{"id": "a/b c", "amount": 123456789012345678901234567890}"#)
        .idempotency_key("k")
        .send()
        .await
        .unwrap();
    assert_has(reply.json(), json!({"error": "outcome_unknown"}));
    assert_eq!((failing.seen().len(), spare.seen().len()), (1, 0));
    assert_mentions(
        &failing.seen()[0],
        r#"POST /orders/a%2Fb%20c {"amount":123456789012345678901234567890}"#,
    );
    assert_mentions(&failing.seen()[0], "idempotency-key");
}

#[tokio::test]
async fn only_the_router_retries_and_inside_its_budget() {
    let backend = Backend::start(500, "").await;
    // With the breaker out of the way, only the budget stands between 50 calls and 1,000 requests.
    let keys = json!({"endpoints": [{"url": backend.url}], "retry_policy": {"max_attempts": 20, "backoff_factor": 1}});
    let (_folder, router) = dev(keys, "[skills.rates.breaker]\nconsecutive_faults = 100000").await;
    let (start, mut attempts) = (Instant::now(), 0);
    for _ in 0..50 {
        let reply = router.call("rates", json!({})).await;
        assert_has(&reply, json!({"error": "execution_failed"}));
        attempts += reply["meta"]["attempts"].as_u64().unwrap();
    }
    assert_eq!(backend.seen().len() as u64, attempts);
    let allowance = 10 * 10 * (1 + start.elapsed().as_secs() / 9);
    assert!((51..=50 + 50 / 5 + allowance).contains(&attempts), "{attempts}");
}

#[tokio::test]
async fn a_4xx_is_the_skills_own_error_and_secrets_stay_on_the_worker() {
    let (etcd, folder) = (Etcd::start(1).await, TempDir::new().unwrap());
    let backend = Backend::start(404, r#"{"error": "no_such_pair", "key": "s3cret/value"}"#).await;
    let endpoint = json!({"url": "${RATES_URL}/latest?key=${RATES_KEY}", "headers": {"X-Api-Key": "${RATES_KEY}"}});
    save(
        &folder,
        json!({"endpoints": [endpoint], "errors": {"no_such_pair": {"hint": "Check the codes."}}}),
    );
    save(&folder, json!({"name": "unset", "endpoints": [{"url": "${NEVER_SET}/a"}]}));
    let mut command = built("skillway");
    command
        .args(["worker", "--etcd", &etcd.urls()])
        .arg(folder.path())
        .env("RATES_URL", &backend.url)
        .env("RATES_KEY", "s3cret/value");
    let (worker, router) = (Process::spawn(&mut command), Router::on(&etcd).await);
    router.until_healthy("rates", 1).await;

    let reply = router.call("rates", json!({})).await;
    assert_has(
        &reply,
        json!({"error": "no_such_pair", "hint": "Check the codes.", "meta": {"attempts": 1}}),
    );
    assert_mentions(&backend.seen()[0], "GET /latest?key=s3cret%2Fvalue ");
    assert_mentions(&backend.seen()[0], r#""x-api-key": "s3cret/value""#);
    assert_has(
        &router.call("rates", json!({"key": "mine"})).await,
        json!({"error": "invalid_parameters"}),
    );
    assert_mentions(router.run("status").await.stdout, "NEVER_SET is not set");

    let elsewhere = Backend::start(200, "{}").await;
    backend.answer(302, &elsewhere.url);
    assert_has(&router.call("rates", json!({})).await, json!({"error": "execution_failed"}));
    assert!(elsewhere.seen().is_empty());
    router.log(3).await;
    let everything = format!(
        "{reply}{}{}{}{:?}",
        router.log_text(),
        router.process.output(),
        worker.output(),
        etcd.records("/").await
    );
    assert!(!everything.contains("s3cret"), "{everything}");
}

#[tokio::test]
async fn a_created_http_skill_and_the_example_run_given_a_url() {
    let (folder, backend) = (
        crate::examples::copy_of("exchange_rate"),
        Backend::start(200, r#"{"rates": {"USD": 1.09}}"#).await,
    );
    let example = "exchange_rate.contract.yaml";
    folder
        .write(example, folder.read(example).replace("https://api.frankfurter.dev", &backend.url));
    let out = folder.path("").display().to_string();
    crate::support::process::skillway(&[
        "create",
        "--name",
        "made",
        "--lang",
        "http",
        "--input",
        "n: int",
        "--url",
        &backend.url,
        "--out",
        &out,
    ])
    .await;
    let router = folder.dev().await;
    assert_has(
        &router.call("get_exchange_rate", json!({"base": "EUR"})).await,
        json!({"result": {"USD": 1.09}}),
    );
    assert_has(
        &router.call_until_ok("made", json!({"n": 1})).await,
        json!({"result": {"rates": {"USD": 1.09}}}),
    );
}

#[tokio::test]
async fn a_sources_bad_reply_is_not_quoted_in_the_health_that_others_see() {
    let primary = Backend::start(200, r#"{"rate": "4111-1111"}"#).await;
    let backup = Backend::start(200, r#"{"rate": 1.09}"#).await;
    let contract = json!({
        "endpoints": [{"url": primary.url}, {"url": backup.url}],
        "output_schema": {"properties": {"rate": {"type": "number"}}},
    });
    let (_folder, router) = dev(contract, "").await;
    let reply = router.call_until_ok("rates", json!({})).await;
    assert_eq!(reply["meta"]["reason"], "endpoint 1 answered in the wrong shape");
}
