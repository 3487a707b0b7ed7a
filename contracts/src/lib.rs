//! What a skill promises, and the checks that hold callers and workers to it.
//!
//! A [`Contract`] is a document that has been read and found sound. A [`Checker`] is its schemas,
//! compiled. Nothing here touches a network or a clock.

mod check;
mod contract;
pub mod diff;
pub mod drift;
mod expression;
pub mod flows;
#[doc(hidden)]
pub mod guards;
mod id;
pub mod json;
#[doc(hidden)]
pub mod keywords;
mod lock;
mod long_integers;
mod meaning;
pub mod model;
mod redact;
#[doc(hidden)]
pub mod references;
mod rules;
mod scope;
pub mod search;
mod secrets;
mod template;
pub mod text;
mod version;
pub mod views;
#[doc(hidden)]
pub mod wrapped;

pub use check::{CheckedArguments, CheckedResult, Checker, Problem, Problems};
pub use contract::{Contract, ContractError, MAX_CONTRACT_BYTES, format_schema};
#[doc(hidden)]
pub use expression::Expression;
pub use id::{BadId, SkillId};
pub use lock::Lock;
pub use redact::Redactor;
pub use rules::{GUARD_ERRORS, RESERVED_ERRORS};
#[doc(hidden)]
pub use scope::Scope;
pub use semver::Version;
pub use template::{BadPath, Template};
pub use version::{BadVersion, Selector, is_compatible, parse_version};
