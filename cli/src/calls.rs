//! `skillway calls`.

use clap::builder::BoolishValueParser;
use serde_json::Value;
use skillway_contracts::text::clip;
use skillway_control::api::calls::CallList;

use crate::Verdict;
use crate::output::{items, note, plain, say, table};
use crate::remote::Remote;

#[derive(clap::Args)]
pub(crate) struct Calls {
    /// A call's id, to tell its story
    #[arg(value_name = "ID", conflicts_with = "id")]
    call: Option<String>,
    /// The same
    #[arg(long)]
    id: Option<String>,
    /// Only the calls of this X-Session-Id
    #[arg(long, env = "SKILLWAY_SESSION")]
    session: Option<String>,
    /// Only the calls made for this user
    #[arg(long, env = "SKILLWAY_USER")]
    user: Option<String>,
    /// Only the calls to this id or alias
    #[arg(long, env = "SKILLWAY_SKILL")]
    skill: Option<String>,
    /// Only the calls since then, such as 90m, 2d or 2026-12-24T10:00:00Z
    #[arg(long, env = "SKILLWAY_SINCE", value_name = "TIME")]
    since: Option<String>,
    /// Only the calls that failed, fell back, were degraded or needed another attempt
    #[arg(long, env = "SKILLWAY_TROUBLED", value_parser = BoolishValueParser::new())]
    troubled: bool,
    /// The most calls to show
    #[arg(long, env = "SKILLWAY_LIMIT", value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=500))]
    limit: u16,
    /// Go on from an earlier page
    #[arg(long, env = "SKILLWAY_AFTER", value_name = "CURSOR")]
    after: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Calls {
    pub(crate) async fn run(self) -> Verdict {
        let id = self.call.or(self.id);
        let is_by_id = id.is_some();
        let filters = [
            ("session", self.session),
            ("user", self.user),
            ("skill", self.skill),
            ("since", self.since),
            ("after", self.after),
            ("troubled", Some(self.troubled.to_string())),
            ("limit", Some(self.limit.to_string())),
        ];
        // A filter may come from the environment, where it is meant for other commands.
        let query: Vec<_> = match &id {
            Some(id) => vec![("id", id.as_str())],
            None => filters
                .iter()
                .filter_map(|(name, value)| Some((*name, value.as_deref()?)))
                .collect(),
        };
        let reply = self.remote.client()?.get(&["v1", "calls"], &query).await;
        let list = self.remote.report(reply, |list: &CallList| print(list, is_by_id))?;
        Ok(list.is_some_and(|list| !is_by_id || !list.calls.is_empty()))
    }
}

fn print(list: &CallList, is_by_id: bool) {
    let calls: Vec<Value> =
        list.calls.iter().filter_map(|line| serde_json::from_str(line.get()).ok()).collect();
    let place = if list.whole_fleet { "the fleet's history" } else { "this router's call log" };
    match &calls[..] {
        [] if is_by_id => {
            note(format_args!("There is no such call in {place}, or it is someone else's."))
        }
        [] => say(format_args!("No call in {place} matches.")),
        [call] if is_by_id => print_story(call),
        _ => table(
            ["TIME", "CALL", "CALLER", "SKILL", "OUTCOME", "MS", "WHY"],
            calls.iter().map(row),
        ),
    }
    if let Some(next) = &list.next {
        note(format_args!("for older calls, add: --after {next}"));
    }
}

fn outcome_of(call: &Value) -> String {
    let outcome = plain(if call["ok"] == true { &call["path"] } else { &call["error"] });
    if call["replayed"] == true { format!("{outcome} (replayed)") } else { outcome }
}

fn why(call: &Value) -> String {
    plain(if call["ok"] == true { &call["reason"] } else { &call["detail"] })
}

fn row(call: &Value) -> [String; 7] {
    let time = call["time"].as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    [
        time.map(|time| format!("{time:.0}")).unwrap_or_default(),
        plain(&call["call_id"]),
        plain(&call["caller"]),
        plain(&call["skill"]),
        outcome_of(call),
        format!("{:.0}", call["duration_ms"].as_f64().unwrap_or_default()),
        clip(&why(call).replace('\n', " "), 60).into(),
    ]
}

fn print_story(call: &Value) {
    let field = |name: &str| plain(&call[name]);
    say(format_args!("{} {}: {}", field("skill"), field("version"), outcome_of(call)));
    let repairs: Vec<String> =
        items(&call["repairs"]).iter().map(|repair| plain(&repair["message"])).collect();
    let describe = |it: &Value| {
        format!("{} {} at {}", plain(&it["skill"]), crate::call::decision(it), plain(&it["time"]))
    };
    let approvals: Vec<String> = items(&call["approvals"]).iter().map(describe).collect();
    let facts = [
        ("call", field("call_id")),
        ("ended", format!("{}, after {} ms", field("time"), field("duration_ms"))),
        ("caller", format!("{}, by {}", field("caller"), field("door"))),
        ("user", field("user")),
        ("session", field("session")),
        ("intent", field("intent")),
        ("arguments", field("raw_arguments")),
        ("repairs", repairs.join("; ")),
        ("approvals", approvals.join("; ")),
        ("answered by", field("answered_by")),
        ("result", plain(&call["result"]["preview"])),
        ("why", why(call)),
        ("executed", field("executed")),
        ("trace", field("trace_id")),
    ];
    for (name, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
        say(format_args!("  {name:<12}{}", value.replace('\n', " ")));
    }
    let attempt = |attempt: &Value| {
        ["start_ms", "skill", "version", "instance", "outcome", "duration_ms", "detail"]
            .map(|name| plain(&attempt[name]))
    };
    match items(&call["attempts"]) {
        [] => say("\nIt was sent to no instance."),
        attempts => {
            say("");
            table(
                ["AT MS", "SKILL", "VERSION", "INSTANCE", "OUTCOME", "MS", "DETAIL"],
                attempts.iter().map(attempt),
            );
        }
    }
}
