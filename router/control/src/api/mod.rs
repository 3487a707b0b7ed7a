//! The bodies and queries of the HTTP routes, as plain data.
//!
//! The router answers with these types, the command line reads them, and the OpenAPI document is made
//! from them. Their comments are that document's descriptions. A field that is added needs a default,
//! so that the command line can still read an older router.

pub mod approvals;
pub mod calls;
pub mod catalog;
pub mod console;
pub mod consumers;
pub mod contracts;
pub mod disabled;
pub mod market;
pub mod releases;
pub mod reviews;
pub mod status;
