//! The call log and traces.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::json;

use crate::assert_has;
use crate::support::router::Router;
use crate::support::worker::Worker;
use crate::support::{until, weather};

#[tokio::test]
async fn every_call_leaves_one_line_with_each_attempt() {
    let workers = [Worker::start(&[weather(json!({"retry_policy": {"max_attempts": 2}}))]).await];
    let router = Router::before(&workers, "").await;
    let raw = "{\r\n \"city\": \"Oslo\"\r\n}";
    let reply = router
        .client
        .call("weather_get", raw)
        .intent("天气?\n{\"ok\":1}")
        .session("s")
        .send()
        .await
        .unwrap();
    router.client.call("weather.get", "{oops").send().await.unwrap();
    router.call("no.such", json!({})).await;
    workers[0].set(json!({"mode": "wrong_shape"})).await;
    router.call("weather.get", json!({"note": "n".repeat(20_000)})).await;

    let log = router.log(4).await;
    assert_has(
        &log[0],
        json!({
            "format": 1, "call_id": reply.json()["meta"]["call_id"], "skill": "weather.get", "version": "1.0.0", "caller": "anonymous",
            "raw_arguments": raw, "arguments": {"city": "Oslo"}, "ok": true, "path": "healthy", "error": null,
            "intent": "天气?\n{\"ok\":1}", "session": "s",
        }),
    );
    assert_has(&log[0]["attempts"][0], json!({"instance": workers[0].address, "outcome": "ok"}));
    assert!(
        log[0]["duration_ms"].is_f64()
            && log[0]["result"]["preview"].as_str().unwrap().starts_with(r#"{"temperature":21"#)
    );
    assert_has(
        &log[1],
        json!({"error": "invalid_parameters", "raw_arguments": "{oops", "arguments": null, "attempts": []}),
    );
    assert_has(&log[2], json!({"error": "skill_not_found", "skill": "no.such"}));
    assert_has(
        &log[3],
        json!({"error": "invalid_result", "arguments_bytes": 20_011, "arguments": null}),
    );
    assert_eq!(log[3]["attempts"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn one_trace_runs_from_the_caller_through_the_router_to_the_worker() {
    let spans = Arc::<Mutex<Vec<Span>>>::default();
    let collected = spans.clone();
    let collect = async move |body: bytes::Bytes| {
        let batch = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
        collected.lock().unwrap().extend(
            batch
                .into_iter()
                .flat_map(|resource| resource.scope_spans)
                .flat_map(|scope| scope.spans),
        );
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new().route("/v1/traces", axum::routing::post(collect)),
        )
        .into_future(),
    );
    let environment =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()), ("OTEL_BSP_SCHEDULE_DELAY", "50")];

    let worker =
        Worker::start_with(&[weather(json!({}))], |command| _ = command.envs(environment)).await;
    let router = Router::start("router", "", |command| {
        _ = command.args(["--worker", &worker.address]).envs(environment)
    })
    .await;
    router.until_healthy("weather.get", 1).await;
    let (trace, caller) = ("ab".repeat(16), "cd".repeat(8));
    router
        .call_with("weather.get", json!({}), &[("traceparent", &format!("00-{trace}-{caller}-01"))])
        .await;
    until("three spans arrive", async || spans.lock().unwrap().len() == 3).await;
    assert_has(&router.log(1).await[0], json!({"trace_id": trace}));

    let (spans, mut parent) = (spans.lock().unwrap(), vec![0xcd; 8]);
    for name in ["execute_tool weather.get", "invoke weather.get", "execute_tool weather.get"] {
        let child = spans.iter().find(|span| span.parent_span_id == parent).unwrap();
        assert_eq!((child.name.as_str(), &child.trace_id[..]), (name, &[0xab; 16][..]));
        parent = child.span_id.clone();
    }
}
