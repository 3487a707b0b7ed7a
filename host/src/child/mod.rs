//! Programs that the folder starts: Python files, and whatever `skills.toml` names.

mod channel;
mod confine;
mod connection;
mod env_file;
mod grpc;
mod pool;
mod process;
mod skill;
mod worker;

pub(crate) use confine::Confinement;
pub(crate) use process::{Input, Launch, Process};
pub(crate) use worker::{Program, run};

/// Why a request to a child has no reply.
#[derive(Debug)]
enum LinkError {
    /// The child certainly did not start on it.
    NeverSent,
    Broken(String),
}
