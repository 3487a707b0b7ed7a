//! The folders under `examples/`, each run from a copy.

use serde_json::json;

use crate::support::folder::{Folder, source};
use crate::support::router::Router;
use crate::support::until;
use crate::{assert_has, assert_mentions};

pub(crate) fn copy_of(example: &str) -> Folder {
    let folder = Folder::new();
    for path in std::fs::read_dir(source(&format!("examples/{example}")))
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
    {
        if path.extension().is_some_and(|extension| extension == "py" || extension == "yaml") {
            std::fs::copy(&path, folder.path("").join(path.file_name().unwrap())).unwrap();
        }
    }
    folder
}

async fn run(example: &str, skill: &str) -> (Router, Folder) {
    let folder = copy_of(example);
    let router = folder.dev().await;
    router.until_healthy(skill, 1).await;
    (router, folder)
}

#[tokio::test]
async fn orders() {
    let (router, _folder) = run("orders", "order.look_up").await;
    let look_up = |number: &str| router.call("order.look_up", json!({"order_number": number}));
    assert_has(
        &look_up("A1001").await,
        json!({"result": {"status": "on its way", "total": "42.50 EUR"}}),
    );
    assert_has(
        &look_up("A9999").await,
        json!({"error": "order_not_found", "hint": "Ask the user to check the order number."}),
    );
    assert_has(&look_up("' or 1=1").await, json!({"error": "invalid_parameters"}));
}

#[tokio::test]
async fn weather() {
    let (router, folder) = run("weather", "weather.get").await;
    let get = || router.call("weather.get", json!({"city": "Oslo"}));
    assert_has(&get().await, json!({"result": {"temperature": 4, "uv_index": 1}}));
    folder.write("station-down", "");
    until("the backup answers", async || get().await["meta"]["path"] == "fallback").await;
    assert_has(
        &get().await,
        json!({"result": {"temperature": -2}, "meta": {"skill": "weather.seasonal", "missing_capabilities": ["uv_index"]}}),
    );
}

#[tokio::test]
async fn stocks() {
    let (router, _folder) = run("stocks", "stock.price").await;
    let price = |symbol: &str| router.call("stock.price", json!({"symbol": symbol}));
    assert_has(
        &price("NORD").await,
        json!({"result": {"currency": "NOK"}, "meta": {"fallback_used": false}}),
    );
    assert_has(
        &price("ACME").await,
        json!({"result": {"currency": "USD"}, "meta": {"fallback_used": true, "filled_defaults": ["/currency"]}}),
    );
    assert_has(&price("KOYO").await, json!({"error": "market_closed", "executed": "no"}));
}

#[tokio::test]
async fn report() {
    let (router, folder) = run("report", "report.send").await;
    let call = r#"call report.daily {"day":"2026-12-25","to":"sales@example.com"}"#;
    folder.write("mail-down", "");
    let failed = router.run(call).await;
    assert_mentions(&failed.stderr, "step send failed");
    folder.remove("mail-down");
    let resumed = router
        .run(&format!("{call} {}", failed.stderr.rsplit("add: ").next().unwrap().trim()))
        .await;
    assert_eq!(
        resumed.stdout,
        "{\"summary\":\"3 sales came to 41.50.\",\"sent_to\":\"sales@example.com\"}\n"
    );
    assert_eq!(folder.read("outbox.txt"), "sales@example.com: 3 sales came to 41.50.\n");
}
