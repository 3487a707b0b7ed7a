//! Real processes on loopback, for the end-to-end tests and the benchmarks.
#![allow(dead_code, reason = "tests and benchmarks each use a part")]

pub(crate) mod etcd;
pub(crate) mod folder;
pub(crate) mod postgres;
pub(crate) mod process;
pub(crate) mod router;
pub(crate) mod traffic;
pub(crate) mod worker;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// Generous, because it is reached only when something is broken.
pub(crate) const PATIENCE: Duration = Duration::from_secs(45);

/// Waits for `condition`, and panics with `what` if it does not come.
pub(crate) async fn until(what: &str, condition: impl AsyncFnMut() -> bool) {
    until_within(PATIENCE, what, condition).await;
}

pub(crate) async fn until_within(
    patience: Duration,
    what: &str,
    mut condition: impl AsyncFnMut() -> bool,
) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < patience, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
}

/// An address for a program that cannot be told to pick its own. It lies below the range that the
/// kernel hands out, so no connection can take it in the meantime.
pub(crate) fn free_address() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let address = format!(
            "127.0.0.1:{}",
            12_000 + (std::process::id() % 60 * 300 + TAKEN.fetch_add(1, Relaxed)) % 20_000
        );
        if std::net::TcpListener::bind(&address).is_ok() {
            return address;
        }
    }
}

pub(crate) fn merged(mut base: Value, keys: Value) -> Value {
    base.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    base
}

/// `weather.get` 1.0.0, a read with one capability, with `keys` changed.
pub(crate) fn weather(keys: Value) -> Value {
    let contract = json!({
        "domain": "weather", "name": "get", "version": "1.0.0", "effect": "read",
        "output_schema": {"type": "object", "required": ["temperature", "uv"], "properties": {"temperature": {"type": "number"}}},
        "capabilities": ["uv_index"], "degraded": {"uv_index": {"fields": ["uv"]}},
    });
    merged(contract, keys)
}

/// `ledger.append` 1.0.0, a write, with `keys` changed.
pub(crate) fn ledger(keys: Value) -> Value {
    let output = json!({"properties": {"temperature": {"type": "number"}}});
    merged(
        json!({"domain": "ledger", "name": "append", "version": "1.0.0", "output_schema": output}),
        keys,
    )
}

/// A flow at 1.0.0. Each step is its id, its skill and its arguments.
pub(crate) fn flow(name: &str, steps: &[(&str, &str, Value)]) -> Value {
    let steps: Vec<Value> = steps
        .iter()
        .map(|(id, skill, arguments)| json!({"id": id, "skill": skill, "arguments": arguments}))
        .collect();
    json!({"name": name, "version": "1.0.0", "flow": {"steps": steps}})
}
