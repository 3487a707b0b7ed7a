//! What an agent uses: search, tool lists and repairs.

use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::router::{Router, http};
use crate::support::weather;
use crate::support::worker::Worker;
use crate::{assert_has, assert_mentions};

async fn get(router: &Router, query: &str, session: &str) -> String {
    http()
        .get(format!("{}/v1/tools?{query}", router.url))
        .header("x-session-id", session)
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap()
}

async fn tools(router: &Router, query: &str) -> Value {
    serde_json::from_str(&get(router, query, "").await).unwrap()
}

#[tokio::test]
async fn an_agent_finds_a_skill_takes_its_definition_and_has_its_call_repaired() {
    let input = json!({"required": ["days"], "properties": {"days": {"type": "integer"}, "city": {"type": "string"}}});
    let forecast = |version, description| {
        weather(json!({"version": version, "description": description, "input_schema": input}))
    };
    let filler = (0..128).map(|n| weather(json!({"domain": "other", "name": format!("n{n}")})));
    let etcd = Etcd::start(1).await;
    let (router, _first) = (
        Router::on(&etcd).await,
        Worker::on(&etcd, &filler.chain([forecast("1.0.0", "Rain or shine.")]).collect::<Vec<_>>())
            .await,
    );
    router.until_healthy("weather.get", 1).await;
    assert_mentions(router.run("search is it raining").await.stdout, "weather.get");

    assert_mentions(
        &tools(&router, "format=openai").await["detail"],
        "at most 128 in one request; narrow the list with domain, q or limit",
    );
    let strict = tools(&router, "format=openai&strict=true").await;
    assert_has(
        &strict["tools"][0],
        json!({"function": {"name": "weather_get", "strict": true, "parameters": {"required": ["days", "city"]}}}),
    );
    assert_mentions(&strict["skipped"][1]["reason"], "takes any arguments");
    assert_eq!(
        tools(&router, "format=gemini&q=rain").await["tools"][0]["functionDeclarations"][0]["name"],
        "weather_get"
    );
    assert_has(
        &tools(&router, "format=mcp&domain=weather").await["tools"][0],
        json!({"annotations": {"readOnlyHint": true}, "outputSchema": {"required": ["temperature"]}}),
    );
    assert_mentions(
        get(&router, "format=prompt&domain=weather", "").await,
        "weather_get: Rain or shine.\n days* int",
    );

    let reply = router.call("weather_get", json!({"days": "3", "city": null})).await;
    assert_eq!(
        (&reply["result"]["echo"], reply["meta"]["repairs"].as_array().unwrap().len()),
        (&json!({"days": 3}), 2)
    );
    assert_has(
        &router.log(1).await[0],
        json!({"raw_arguments": r#"{"days":"3","city":null}"#, "arguments": {"days": 3}}),
    );

    // A session is shown the version that its calls will get, and search follows a promotion.
    let _second = Worker::on(&etcd, &[forecast("1.1.0", "Snow.")]).await;
    router.until_healthy("weather.get", 2).await;
    router.run("rollout start weather.get --to 1.1.0 --percent 50").await;
    for session in ["a", "b", "c", "d", "e", "f"] {
        let answered =
            router.call_with("weather.get", json!({"days": 1}), &[("x-session-id", session)]).await;
        assert_eq!(
            get(&router, "format=anthropic&domain=weather", session).await.contains("Snow."),
            answered["meta"]["version"] == "1.1.0"
        );
    }
    router.run("rollout promote weather.get").await;
    assert_eq!(router.client.search("snow", 5).await.unwrap()["results"][0]["id"], "weather.get");
    assert_eq!(router.client.search("rain", 5).await.unwrap()["results"], json!([]));
}
