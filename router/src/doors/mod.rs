//! The doors. Each reads a call in its own protocol, and words the pipeline's outcome in it.

pub(crate) mod grpc;
pub(crate) mod http;
pub(crate) mod mcp;

use std::sync::Arc;

use skillway_control::state::RouterState;
use skillway_pipeline::call::Call;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Failure, Outcome};

/// Boxed, since each future on the way to the pipeline would otherwise copy its two kilobytes.
fn begin(
    shared: &RouterState,
    door: &'static str,
    skill: &str,
    headers: &::http::HeaderMap,
    caller: Arc<Caller>,
) -> Box<Call> {
    Box::new(Call::new(door, skill, headers, caller, shared.log.clone()))
}

/// Takes a call from a door into the pipeline. `arguments` may take a while to arrive, or fail to.
async fn run(
    shared: &RouterState,
    mut call: Box<Call>,
    headers: &::http::HeaderMap,
    arguments: impl Future<Output = Result<bytes::Bytes, Failure>>,
) -> Outcome {
    let options = call.options.read(headers);
    match arguments.await {
        Ok(arguments) => call.arguments = arguments,
        Err(failure) => return call.finish(Err(failure)),
    }
    match options {
        Ok(()) => shared.pipeline.call(call).await,
        Err(failure) => call.finish(Err(failure)),
    }
}
