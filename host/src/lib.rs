//! What `skillway worker` runs: a folder of skills, and workers that someone else started.

mod attach;
mod child;
mod environment;
mod folder;
mod host;
mod http_skill;
mod mcp;
pub mod openapi;
mod unit;

pub use attach::{Attachment, BadAttachment, attach, attach_as};
pub use folder::{contract_files, digest_of_folder, python_for};
pub use host::{Host, HostOptions, Inventory};
