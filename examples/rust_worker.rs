//! A worker with one typed skill, a capability that can be lost, a health check and a guard.
//!
//! `cargo run --example rust_worker -- --listen 127.0.0.1:7500`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skillway_worker::{Call, Effect, Health, Skill, SkillError, Worker};

#[derive(Deserialize, JsonSchema)]
struct Place {
    /// The city's English name.
    city: String,
}

#[derive(Serialize, JsonSchema)]
struct Weather {
    temperature: i32,
    uv_index: Option<u8>,
}

async fn weather(Place { city }: Place, call: Call) -> Result<Weather, SkillError> {
    let (temperature, uv_index) = match city.as_str() {
        "Oslo" => (4, 1),
        "Lima" => (24, 9),
        _ => {
            return Err(SkillError::new("unknown_city", format!("there is no station in {city}"))
                .hint("Try Oslo or Lima."));
        }
    };
    Ok(Weather { temperature, uv_index: call.has("uv_index").then_some(uv_index) })
}

/// Create a file named `uv-feed-down` to see the degraded path.
async fn health() -> Health {
    match std::path::Path::new("uv-feed-down").exists() {
        true => Health::degraded("uv_feed_down").without("uv_index"),
        false => Health::healthy(),
    }
}

async fn short_questions_only(call: Call) -> Result<(), SkillError> {
    match call.arguments().len() {
        ..=200 => Ok(()),
        _ => Err(SkillError::new("name_too_long", "no city has a name that long")),
    }
}

#[tokio::main]
async fn main() -> Result<(), skillway_worker::Error> {
    let skill = Skill::with_call("weather.get", "1.0.0", weather)
        .description("The weather in a city now. The figures are made up.")
        .effect(Effect::Read)
        .capabilities(["uv_index"])
        .health(health)
        .guard(short_questions_only);
    Worker::new().skill(skill).run().await
}
