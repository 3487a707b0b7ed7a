//! What `skillway worker` runs: a folder of skills, and workers that someone else started.

mod attach;
mod folder;
mod http_skill;

pub use attach::{Attachment, BadAttachment, attach};
pub use folder::{Folder, Scan, contract_files};
