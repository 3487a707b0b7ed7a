//! `skillway call`.

use std::io::Read;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use skillway_client::Reply;

use crate::Verdict;
use crate::output::{self, count, items, plain};
use crate::remote::{ForUser, Remote, explain, hint_for_a_person};

#[derive(clap::Args)]
pub(crate) struct Call {
    /// The skill's id or alias
    id: String,
    /// The arguments as JSON, or - to read them from standard input
    #[arg(default_value = "{}", value_name = "JSON")]
    arguments: String,
    /// Take only these versions: v1.2.3, v1 or a range such as ^1.2
    #[arg(long, env = "SKILLWAY_SKILL_VERSION", visible_alias = "version", value_name = "VERSION")]
    skill_version: Option<String>,
    /// Take only this build of the skill's deployment, released or not
    #[arg(long, env = "SKILLWAY_SKILL_BUILD", visible_alias = "build", value_name = "ID")]
    skill_build: Option<String>,
    /// Stay on one side of a canary
    #[arg(long, env = "SKILLWAY_SESSION", value_name = "ID")]
    session: Option<String>,
    /// Take no answer that lacks these capabilities
    #[arg(long, env = "SKILLWAY_REQUIRE", value_name = "CAPABILITIES", value_delimiter = ',')]
    require: Vec<String>,
    /// A deadline shorter than the contract's
    #[arg(long, env = "SKILLWAY_TIMEOUT_MS", value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Run at most once, however often this is sent
    #[arg(long, env = "SKILLWAY_IDEMPOTENCY_KEY", value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Continue a failed flow from its failed step
    #[arg(long, env = "SKILLWAY_RESUME", value_name = "TOKEN")]
    resume: Option<String>,
    /// What the user asked for, for the call log
    #[arg(long, env = "SKILLWAY_INTENT", value_name = "WORDS")]
    intent: Option<String>,
    /// Have it answered as pending at once, and run in the background
    #[arg(long = "async", env = "SKILLWAY_ASYNC", value_parser = BoolishValueParser::new())]
    is_async: bool,
    /// If it is answered as pending, wait until it has ended
    #[arg(long, env = "SKILLWAY_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,
    #[command(flatten)]
    for_user: ForUser,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
struct Success<'a> {
    #[serde(borrow)]
    result: &'a RawValue,
}

impl Call {
    pub(crate) async fn run(self) -> Verdict {
        let mut arguments = self.arguments.into_bytes();
        if arguments == b"-" {
            arguments.clear();
            std::io::stdin().read_to_end(&mut arguments)?;
        }
        let client = self.for_user.apply(self.remote.client()?)?;
        let mut call = client.call(&self.id, arguments);
        call = self.skill_version.iter().fold(call, |call, version| call.version(version));
        call = self.skill_build.iter().fold(call, |call, build| call.build(build));
        call = self.session.iter().fold(call, |call, session| call.session(session));
        call = self.require.iter().fold(call, |call, capability| call.require(capability));
        call =
            self.timeout_ms.iter().fold(call, |call, ms| call.timeout(Duration::from_millis(*ms)));
        call = self.idempotency_key.iter().fold(call, |call, key| call.idempotency_key(key));
        call = self.resume.iter().fold(call, |call, token| call.resume(token));
        call = self.intent.iter().fold(call, |call, words| call.intent(words));
        if self.is_async {
            call = call.respond_async();
        }
        let mut reply = call.send().await.map_err(explain)?;
        if let Some(call_id) = reply.pending_id().filter(|_| self.wait) {
            output::note(format_args!("waiting: {}", plain(&reply.json()["detail"])));
            reply = client.result(call_id, Duration::MAX).await.map_err(explain)?;
        }
        print(&reply, &self.remote)
    }
}

pub(crate) fn print(reply: &Reply, remote: &Remote) -> Verdict {
    if remote.json {
        output::data(reply.text());
    } else if reply.is_ok() {
        // Only the result goes to standard output, so that it can be piped.
        output::data(serde_json::from_str::<Success>(reply.text())?.result);
        output::note(provenance(&reply.json()["meta"]));
    } else {
        output::note(complaint(reply.json()));
    }
    Ok(reply.is_ok())
}

/// Such as `approved by ana (the parcel was lost)`.
pub(crate) fn decision(decision: &Value) -> String {
    let mut words = plain(&decision["verdict"]);
    if decision["by"] != "" {
        words += &format!(" by {}", plain(&decision["by"]));
    }
    if decision["note"] != "" {
        words += &format!(" ({})", plain(&decision["note"]));
    }
    words
}

/// Where an answer came from, in one line.
pub(crate) fn provenance(meta: &Value) -> String {
    let mut parts = vec![
        format!("{} {}", plain(&meta["skill"]), plain(&meta["version"])),
        format!("{} path", plain(&meta["path"])),
    ];
    parts.extend(meta["build"].as_str().map(|build| format!("build {build}")));
    parts.extend((meta["instance"] != "").then(|| format!("from {}", plain(&meta["instance"]))));
    parts
        .extend((meta["attempts"].as_u64() > Some(1)).then(|| count(&meta["attempts"], "attempt")));
    parts.extend(
        items(&meta["missing_capabilities"]).iter().map(|lost| format!("without {}", plain(lost))),
    );
    parts.extend(meta["cache_age_ms"].as_u64().map(|age| format!("cached {age} ms ago")));
    parts.extend(items(&meta["repairs"]).iter().map(|repair| plain(&repair["message"])));
    parts.extend((meta["replayed"] == true).then(|| "replayed".into()));
    parts.extend(
        items(&meta["replayed_steps"]).iter().map(|step| format!("step {} replayed", plain(step))),
    );
    parts.extend(items(&meta["approvals"]).iter().map(decision));
    parts.extend(meta["notice"].as_str().map(String::from));
    let reason =
        if meta["reason"] == "" { String::new() } else { format!(" ({})", plain(&meta["reason"])) };
    parts.join(", ") + &reason
}

/// An error, with every problem and the hint.
pub(crate) fn complaint(error: &Value) -> String {
    let mut lines = match items(&error["problems"]) {
        [] | [_] => vec![format!("{}: {}", plain(&error["error"]), plain(&error["detail"]))],
        several => [plain(&error["error"]) + ":"]
            .into_iter()
            .chain(several.iter().map(|p| format!("  {}", plain(&p["message"]))))
            .collect(),
    };
    if let undone @ [_, ..] = items(&error["undone_steps"]) {
        lines.push(format!("undone: {}", undone.iter().map(plain).collect::<Vec<_>>().join(", ")));
    }
    if error["meta"]["replayed"] == true {
        lines.push(format!("replayed from call {}", plain(&error["meta"]["call_id"])));
    }
    // A refusal by the skill itself comes with a hint of its own, and no other key would help.
    let is_the_routers = error["meta"]["attempts"].as_u64().unwrap_or(0) == 0;
    let own_hint = error["error"].as_str().filter(|_| is_the_routers).and_then(hint_for_a_person);
    lines.push(format!("hint: {}", own_hint.map_or_else(|| plain(&error["hint"]), String::from)));
    if error["state"].is_string() {
        lines.push(format!(
            "to wait for it, run: skillway result {} --wait",
            plain(&error["meta"]["call_id"])
        ));
    }
    lines.extend(
        error["resume_token"].as_str().map(|token| format!("to continue, add: --resume {token}")),
    );
    lines.join("\n")
}
