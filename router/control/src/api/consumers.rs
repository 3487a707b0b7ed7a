//! Those who have a say in releases.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use skillway_pipeline::config::Pattern;

#[derive(Deserialize, JsonSchema)]
pub struct ConsumerFilter {
    /// Gives all of this skill's consumers, with those that traffic has shown.
    pub skill: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    #[serde(default)]
    pub skills: Vec<Pattern>,
    /// Where to post its notices.
    pub webhook: Option<String>,
    /// The routers' variable that holds that URL, if it is a secret.
    pub webhook_env: Option<String>,
    /// The routers' variable that holds the secret to sign with.
    pub secret_env: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConsumerList {
    pub consumers: Vec<ListedConsumer>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListedConsumer {
    pub name: String,
    /// False for one that only traffic has shown.
    pub registered: bool,
    pub skills: Vec<Pattern>,
    pub webhook: Option<String>,
    pub webhook_env: Option<String>,
    pub secret_env: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConsumerChanged {
    pub ok: bool,
    pub name: String,
}
