//! Programs that the folder starts: Python files, and whatever `skills.toml` names.

mod confine;
mod process;
mod worker;

pub(crate) use confine::Confinement;
pub(crate) use process::{Launch, Process};
pub(crate) use worker::run;
