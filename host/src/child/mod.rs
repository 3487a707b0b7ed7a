//! Programs that the folder starts: Python files, and whatever `skills.toml` names.

mod confine;
mod connection;
mod env_file;
mod process;
mod skill;
mod worker;

pub(crate) use confine::Confinement;
pub(crate) use process::{Launch, Process};
pub(crate) use worker::run;
