//! What `skillway worker` runs: a folder of skills, and workers that someone else started.

mod attach;
mod child;
mod environment;
mod folder;
mod host;
mod http_skill;
mod large_replies;
mod mcp;
mod oauth;
pub mod openapi;
mod peer_json;
mod schema_repair;
mod unit;
mod web;

pub use attach::{Attachment, BadAttachment, attach, attach_as};
pub use folder::{
    contract_files, digest_of_folder, has_skills, python_files, python_for, settings_file_in,
};
pub use host::{Host, HostOptions, Inventory, WithheldVariables};
