//! HTTP and gRPC on one port.

use futures_util::{StreamExt, stream};
use serde_json::json;
use skillway_proto::v1::skill_router_client::SkillRouterClient;
use skillway_proto::v1::{CallError, CallRequest, Executed, Path};
use tonic::Code;
use tonic::transport::Channel;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_request::MessageRequest,
};

use crate::support::process::skillway;
use crate::support::router::{Router, http};
use crate::support::weather;
use crate::support::worker::Worker;
use crate::{assert_has, assert_mentions};

async fn fleet() -> ([Worker; 1], Router) {
    let dated = json!({"properties": {"date": {"type": "string", "format": "date"}}, "additionalProperties": {"type": ["integer", "string"]}});
    let contracts = [
        weather(json!({"input_schema": dated})),
        weather(json!({"domain": "订单", "name": "查询"})),
    ];
    let workers = [Worker::start(&contracts).await];
    let router = Router::before(&workers, "").await;
    (workers, router)
}

async fn channel(router: &Router) -> Channel {
    Channel::from_shared(router.url.clone()).unwrap().connect().await.unwrap()
}

fn request(skill: &str, arguments: impl Into<Vec<u8>>) -> CallRequest {
    CallRequest { skill: skill.into(), arguments: arguments.into().into() }
}

#[tokio::test]
async fn both_doors_keep_digits_and_key_order_and_name_the_version() {
    let (_workers, router) = fleet().await;
    let arguments = r#"{"z": 123456789012345678901234567890, "a": 9007199254740993}"#;
    let result = format!(r#"{{"temperature":21,"uv":3,"echo":{arguments}}}"#);

    let post = http()
        .post(format!("{}/v1/skills/weather.get/call", router.url))
        .header("content-type", "text/plain");
    let response = post.body(arguments).send().await.unwrap();
    assert_eq!(response.headers()["x-skill-version"], "1.0.0");
    assert_mentions(response.text().await.unwrap(), &result);

    let response = SkillRouterClient::new(channel(&router).await)
        .call(request("weather_get", arguments))
        .await
        .unwrap();
    assert_eq!(response.metadata().get("x-skill-version").unwrap(), "1.0.0");
    assert_eq!(
        (&response.get_ref().result[..], response.get_ref().meta.as_ref().unwrap().path()),
        (result.as_bytes(), Path::Healthy)
    );

    let listed = router.client.skills().await.unwrap()["skills"][2].clone();
    assert_has(
        &listed,
        json!({"id": "订单.查询", "stable": "1.0.0", "versions": [{"version": "1.0.0", "instances": 1}]}),
    );
    for name in ["id", "alias"] {
        assert_has(
            &router.call(listed[name].as_str().unwrap(), json!({})).await,
            json!({"meta": {"skill": "订单.查询"}}),
        );
    }
}

#[tokio::test]
async fn both_doors_give_the_same_errors() {
    let (workers, router) = fleet().await;
    let mut grpc = SkillRouterClient::new(channel(&router).await);
    let many: String = (0..40).map(|n| format!(r#""{n}{}": [], "#, "k".repeat(300))).collect();
    for (skill, arguments, error, status, code, detail) in [
        (
            "weather.get",
            r#"{"date": "tomorrow"}"#.into(),
            "invalid_parameters",
            400,
            Code::InvalidArgument,
            "date must be YYYY-MM-DD",
        ),
        (
            "weather.get",
            r#"{"a": 1, "a": 2}"#.into(),
            "invalid_parameters",
            400,
            Code::InvalidArgument,
            "appears twice",
        ),
        (
            "weather.get",
            "[".repeat(100_000),
            "invalid_parameters",
            400,
            Code::InvalidArgument,
            "at most 127 levels",
        ),
        (
            "weather.get",
            format!(r#"{{{many} "z": 1}}"#),
            "invalid_parameters",
            400,
            Code::InvalidArgument,
            "and 37 more",
        ),
        (
            "wether.get",
            "{}".into(),
            "skill_not_found",
            404,
            Code::NotFound,
            "the nearest are weather.get",
        ),
        (
            "weather.get",
            " ".repeat(4_200_000),
            "too_large",
            413,
            Code::ResourceExhausted,
            "at most 4194304 bytes",
        ),
        (
            "weather.get",
            " ".repeat(4_300_000),
            "too_large",
            413,
            Code::ResourceExhausted,
            "at most 4194304 bytes",
        ),
    ] {
        let reply = router.client.call(skill, arguments.clone()).send().await.unwrap();
        assert_eq!(reply.status(), status);
        assert_has(
            reply.json(),
            json!({"ok": false, "error": error, "executed": "no", "retryable": false}),
        );
        assert_mentions(&reply.json()["detail"], detail);

        let refusal = grpc.call(request(skill, arguments)).await.unwrap_err();
        let details = CallError::from_status(&refusal).unwrap_or_else(|| panic!("{refusal:?}"));
        assert_eq!(
            (refusal.code(), details.error.as_str(), details.executed()),
            (code, error, Executed::No)
        );
        assert_eq!(
            (reply.json()["detail"].as_str(), reply.json()["hint"].as_str()),
            (Some(&*details.detail), Some(&*details.hint))
        );
    }
    assert_eq!(workers[0].count("runs").await, 0);
    assert_eq!(
        grpc.call(request("weather.get", r#"{"order": "missing"}"#)).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
}

#[tokio::test]
async fn grpc_tools_find_health_and_reflection() {
    let (_workers, router) = fleet().await;
    let health = HealthClient::new(channel(&router).await)
        .check(HealthCheckRequest::default())
        .await
        .unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);
    let questions = [
        MessageRequest::ListServices(String::new()),
        MessageRequest::FileContainingSymbol("skillway.v1.SkillRouter".into()),
    ];
    let questions = questions.map(|question| ServerReflectionRequest {
        host: String::new(),
        message_request: Some(question),
    });
    let answers = ServerReflectionClient::new(channel(&router).await)
        .server_reflection_info(stream::iter(questions))
        .await
        .unwrap();
    let answers: Vec<String> = answers
        .into_inner()
        .map(|answer| format!("{:?}", answer.unwrap().message_response))
        .collect()
        .await;
    assert_mentions(&answers[0], "skillway.v1.SkillRouter");
    assert_mentions(&answers[1], "FileDescriptorResponse");
}

#[tokio::test]
async fn a_foreign_origin_or_host_is_refused_on_every_route() {
    let (workers, router) = fleet().await;
    for (method, path) in [
        ("POST", "/v1/skills/weather.get/call"),
        ("GET", "/v1/skills"),
        ("GET", "/v1/admin/status"),
        ("GET", "/healthz"),
    ] {
        let send = |name, value: &str| {
            http()
                .request(method.parse().unwrap(), format!("{}{path}", router.url))
                .header(name, value)
                .send()
        };
        for (name, value) in [
            ("origin", "https://site.example"),
            ("origin", "null"),
            ("origin", "http://127.0.0.1:1"),
            ("host", "site.example"),
        ] {
            assert_eq!(send(name, value).await.unwrap().status(), 403, "{path} {value}");
        }
        assert_eq!(send("origin", &router.url).await.unwrap().status(), 200);
    }
    assert_eq!(workers[0].count("runs").await, 1);
    assert_has(
        &router.log(1).await[0],
        json!({"skill": "weather.get", "error": "permission_denied"}),
    );
}

#[tokio::test]
async fn an_open_router_stays_on_loopback_and_admin_routes_can_move() {
    let refused = skillway(&["router", "--listen", "0.0.0.0:0"]).await;
    assert_eq!(refused.code, 2);
    assert_mentions(refused.stderr, "--allow-anonymous");

    let mut router =
        Router::start("router", "", |command| _ = command.args(["--admin-listen", "127.0.0.1:0"]))
            .await;
    let admin = router.process.announced("admin routes at ", 1).await.remove(0);
    for path in ["/v1/admin/status", "/metrics"] {
        assert_eq!(http().get(format!("{}{path}", router.url)).send().await.unwrap().status(), 404);
        assert_eq!(http().get(format!("{admin}{path}")).send().await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_hidden_argument_can_be_neither_sent_nor_done_without() {
    let workers = [Worker::start(&[weather(json!({"injected": ["root"]}))]).await];
    let router = Router::before(&workers, "").await;
    assert_has(
        &router.call("weather.get", json!({"root": "/"})).await,
        json!({"error": "invalid_parameters"}),
    );
    assert_has(&router.call("weather.get", json!({})).await, json!({"error": "permission_denied"}));
}
