//! The worker that the load benchmark calls: `bench.echo` returns its arguments.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skillway_worker::{Effect, Skill, SkillError, Worker};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Query {
    city: String,
    #[schemars(extend("format" = "date"))]
    date: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "i64")]
    days: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Units")]
    units: Option<Units>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    note: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Units {
    Metric,
    Imperial,
}

async fn echo(query: Query) -> Result<Query, SkillError> {
    Ok(query)
}

#[tokio::main]
async fn main() -> Result<(), skillway_worker::Error> {
    Worker::new().skill(Skill::new("bench.echo", "1.0.0", echo).effect(Effect::Read)).run().await
}
