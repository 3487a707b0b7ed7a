//! The `skillway` command.

mod approvals;
mod call;
mod calls;
mod consumer;
mod contract;
mod create;
mod demo;
mod hosting;
mod import;
mod lab;
mod lock;
mod mcp;
mod off_switch;
mod output;
mod pending;
mod remote;
mod report;
mod rollout;
mod saves;
mod serve;
mod store;
mod units;
mod worker;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Makes the tools of AI agents ("skills") dependable
#[derive(Parser)]
#[command(
    name = "skillway",
    version,
    after_help = "Exit status: 0 fine, 1 the call or check failed, 2 could not run."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch calls get through failures, on built-in skills
    Demo,
    /// Serve a folder's skills behind a router, reloading on save
    Dev(serve::Dev),
    /// Route calls to a fleet of workers
    Router(serve::Router),
    /// Serve a folder's skills, or publish a worker that is already running
    Worker(worker::Worker),
    /// Update the versions in a folder's skills.lock, or check them
    Lock(lock::Lock),
    /// Write a new skill that runs at once
    Create(create::Create),
    /// Turn an API description into contracts
    #[command(subcommand)]
    Import(import::Command),
    /// Call a skill
    Call(call::Call),
    /// Get the result of a pending call
    Result(pending::Fetch),
    /// Withdraw or cancel a pending call
    Cancel(pending::Cancel),
    /// List, approve and deny the calls that wait for a person
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Stop calls to some skills, at once and on every router
    Disable(off_switch::Disable),
    /// Let disabled skills be called again
    Enable(off_switch::Enable),
    /// Find earlier calls, or tell the story of one
    Calls(calls::Calls),
    /// List the skills, their versions and instances
    List(remote::Remote),
    /// Find skills by a few words
    Search(report::Search),
    /// Show what is unwell, and why
    Status(report::Status),
    /// Serve a router's skills to an MCP client over standard input and output
    Mcp(mcp::Mcp),
    /// Check, compare, publish, archive and retire contracts
    #[command(subcommand)]
    Contract(contract::Command),
    /// Move traffic to a new version or build, or back
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Have a say in releases that could break you
    #[command(subcommand)]
    Consumer(consumer::Command),
    /// Choose where the fleet keeps its calls
    #[command(subcommand)]
    Store(store::Command),
    /// Run scenarios, and check skills against their contracts
    Test(lab::Test),
    /// Check a folder's skills under load and real faults
    Chaos(lab::Chaos),
    /// Check that a model picks the right skill, with the right arguments
    Eval(lab::Eval),
    /// Find what the failures in call logs, or in the history, have in common
    Failures(lab::Failures),
    /// Print a script that completes these commands in your shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    DemoWorker { version: String },
}

/// Whether the call or check came out well. An `Err` beside it means that it could not be made.
type Verdict = anyhow::Result<bool>;

fn main() -> std::io::Result<ExitCode> {
    // As much stack as the router gives its own threads, since MCP calls can be checked here too.
    Ok(tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(skillway_offload::STACK_BYTES)
        .build()?
        .block_on(run()))
}

async fn run() -> ExitCode {
    let verdict = match Cli::parse().command {
        Command::Demo => demo::run().await,
        Command::Dev(dev) => dev.run().await,
        Command::Router(router) => router.run().await,
        Command::Worker(worker) => worker.run().await,
        Command::Lock(lock) => lock.run().await,
        Command::Create(create) => create.run(),
        Command::Import(command) => command.run().await,
        Command::Call(call) => call.run().await,
        Command::Result(fetch) => fetch.run().await,
        Command::Cancel(cancel) => cancel.run().await,
        Command::Approvals(command) => command.run().await,
        Command::Disable(disable) => disable.run().await,
        Command::Enable(enable) => enable.run().await,
        Command::Calls(calls) => calls.run().await,
        Command::Store(command) => command.run().await,
        Command::List(remote) => report::list(&remote).await,
        Command::Search(search) => search.run().await,
        Command::Status(status) => status.run().await,
        Command::Mcp(mcp) => mcp.run().await,
        Command::Contract(command) => command.run().await,
        Command::Consumer(command) => command.run().await,
        Command::Test(test) => test.run().await,
        Command::Chaos(chaos) => chaos.run().await,
        Command::Eval(eval) => eval.run().await,
        Command::Failures(failures) => failures.run().await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut <Cli as clap::CommandFactory>::command(),
                "skillway",
                &mut script,
            );
            output::data(String::from_utf8_lossy(&script));
            Ok(true)
        }
        Command::Rollout(command) => command.run().await,
        Command::DemoWorker { version } => demo::worker::run(&version).await,
    };
    match verdict {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}
