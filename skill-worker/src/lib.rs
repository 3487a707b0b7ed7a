//! Serve typed async functions as Skillway skills.
//!
//! ```no_run
//! use skillway_worker::{Effect, Skill, SkillError, Worker};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Text { text: String }
//!
//! async fn count(Text { text }: Text) -> Result<usize, SkillError> {
//!     Ok(text.split_whitespace().count())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), skillway_worker::Error> {
//!     Worker::new().skill(Skill::new("text.count_words", "1.0.0", count).effect(Effect::Read)).run().await
//! }
//! ```

mod call;
mod catalog;
mod error;
mod folder;
mod health;
mod options;
mod paths;
#[cfg(feature = "etcd")]
mod publish;
mod recall;
mod service;
mod skill;
mod stream;
mod worker;

pub use call::Call;
pub use error::{Error, SkillError};
pub use folder::Folder;
pub use health::Health;
pub use options::{EtcdAccess, Options};
pub use skill::Skill;
pub use skillway_contracts::model::Effect;
pub use worker::{Serving, Worker, termination};
