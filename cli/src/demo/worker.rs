//! The worker process that the demo starts: one SDK skill, steered over standard input.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use skillway_worker::{Call, Effect, Health, Options, Skill, SkillError, Worker};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::Verdict;

static UV_FEED_IS_UP: AtomicBool = AtomicBool::new(true);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Day {
    city: String,
    #[schemars(extend("format" = "date"))]
    date: String,
}

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Forecast {
    city: String,
    temperature: usize,
    uv_index: Option<usize>,
}

/// The weather is made up from the arguments.
async fn forecast(Day { city, date }: Day, call: Call) -> Result<Forecast, SkillError> {
    let seed: usize = city.bytes().chain(date.bytes()).map(usize::from).sum();
    // Long enough for the demo to kill a worker in the middle of a call.
    tokio::time::sleep(Duration::from_millis(150)).await;
    Ok(Forecast {
        city,
        temperature: 12 + seed % 12,
        uv_index: call.has("uv_index").then_some(1 + seed % 5),
    })
}

async fn health() -> Health {
    if UV_FEED_IS_UP.load(Relaxed) {
        Health::healthy()
    } else {
        Health::degraded("uv_feed_down").without("uv_index")
    }
}

/// Ends when its input does, so that it cannot outlive the demo.
pub(crate) async fn run(version: &str) -> Verdict {
    let skill = Skill::with_call("weather.get", version, forecast)
        .description("The forecast for a city on a date.")
        .effect(Effect::Read)
        .capabilities(["uv_index"])
        .set("fallback", json!([{"cache": {"max_age_ms": 600_000}}]))
        .health(health);
    let serving = Worker::new().skill(skill).serve(&Options::default()).await?;
    crate::output::say(serving.address());
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Some(order) = orders.next_line().await? {
        UV_FEED_IS_UP.store(order == "up", Relaxed);
    }
    Ok(true)
}
