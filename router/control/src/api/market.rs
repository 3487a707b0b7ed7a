//! The marketplace.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use skillway_contracts::Version;

use crate::market::Entry;

#[derive(Serialize, JsonSchema)]
pub struct MarketList {
    pub matching: usize,
    pub skills: Vec<Card>,
}

#[derive(Serialize, JsonSchema)]
pub struct Card {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
    pub version: Option<Version>,
    pub author: Option<String>,
    pub listed: bool,
    /// The listing's review is about the contract that is shown, and not about an earlier version.
    pub reviewed: bool,
    pub in_review: bool,
    pub served: bool,
    /// How many have called it.
    pub teams: usize,
    pub next_milestone: Option<usize>,
    /// Without those that the router refused.
    pub calls: u64,
    pub failure_rate: Option<f64>,
    pub rating: Option<f64>,
    pub rating_count: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct Listing {
    #[serde(flatten)]
    pub card: Card,
    pub sample_arguments: Option<Value>,
    pub alias: String,
    pub contract: Value,
    pub submitted_contract: Option<Value>,
    #[serde(flatten)]
    pub entry: Entry,
}

/// For the actions `rate`, `review`, `withdraw`, `report-drift` and `confirm-fix`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MarketAction {
    /// Who is acting, on a router with no callers.
    pub r#as: Option<String>,
    pub stars: u8,
    pub note: String,
    pub approve: bool,
    /// That of the contract which the reviewer has read.
    pub digest: Option<String>,
    /// The `time` of the submission which the reviewer has read. Unlike `digest`, it also covers the text.
    #[schemars(with = "Option<String>")]
    pub submitted: Option<jiff::Timestamp>,
    /// For `withdraw`: whether the sender saw it as a listing, or as a submission that is not approved.
    pub listed: Option<bool>,
    pub version: String,
    /// The place of a drift report in its list.
    pub report: usize,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSubmission {
    /// Who is submitting, on a router with no callers.
    pub r#as: Option<String>,
    pub name: String,
    pub description: String,
    /// The document, or its text as JSON or YAML.
    #[schemars(with = "Value")]
    pub contract: Box<RawValue>,
    /// What `skillway test --json` wrote.
    pub report: Value,
}

#[derive(Serialize, JsonSchema)]
pub struct AuthorList {
    /// Most points first.
    pub authors: Vec<Author>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Author {
    pub name: String,
    pub points: u64,
    pub guardian_credits: u64,
    pub skills: Vec<AuthoredSkill>,
}

#[derive(Serialize, JsonSchema)]
pub struct AuthoredSkill {
    pub id: String,
    pub teams: usize,
    pub points: u64,
}
