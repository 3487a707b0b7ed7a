//! `skillway approvals`.

use serde_json::json;
use skillway_contracts::text::revealed;
use skillway_control::api::approvals::{
    ApprovalAnswer, ApprovalAnswered, ApprovalList, ListedApproval,
};

use crate::Verdict;
use crate::output::{note, say};
use crate::remote::Remote;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the calls that wait for your approval, oldest first
    List {
        /// Go on from where the last list ended
        #[arg(long, env = "SKILLWAY_AFTER", value_name = "CURSOR")]
        after: Option<String>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Let a call run
    Approve(Answer),
    /// End a call without running it
    Deny(Answer),
}

#[derive(clap::Args)]
pub(crate) struct Answer {
    /// The call's id
    id: String,
    /// Why; the caller and its model see it
    #[arg(long, env = "SKILLWAY_NOTE")]
    note: Option<String>,
    /// Answer only this one of the call's approvals, as the list numbers it
    #[arg(long, env = "SKILLWAY_NUMBER", value_name = "N")]
    number: Option<usize>,
    #[command(flatten)]
    remote: Remote,
}

impl Command {
    pub(crate) async fn run(self) -> Verdict {
        match self {
            Self::List { after, remote } => {
                let query = Vec::from_iter(after.as_deref().map(|after| ("after", after)));
                let reply = remote.client()?.get_text(&["v1", "approvals"], &query).await;
                Ok(remote.report_text(reply, print_list)?.is_some())
            }
            Self::Approve(answer) => answer.send(true).await,
            Self::Deny(answer) => answer.send(false).await,
        }
    }
}

impl Answer {
    async fn send(self, approve: bool) -> Verdict {
        let Self { id, note, number, remote } = self;
        let body = json!(ApprovalAnswer { approve, note, number });
        let reply = remote.client()?.post(&["v1", "approvals", &id], &body).await;
        remote.show(reply, |answered: &ApprovalAnswered| {
            let consequence = if approve {
                "It runs now, unless it is disabled or its caller has lost the right"
            } else {
                "It does not run"
            };
            say(format_args!(
                "The call to {} is {}. {consequence}.",
                answered.skill,
                answered.verdict.name()
            ));
        })
    }
}

fn print_list(list: &ApprovalList) {
    if list.approvals.is_empty() {
        say("No call waits for your approval.");
    }
    for (index, approval) in list.approvals.iter().enumerate() {
        if index > 0 {
            say("");
        }
        print_approval(approval);
    }
    if let Some(next) = &list.next {
        note(format_args!("{} wait in all; for later ones, add: --after {next}", list.total));
    }
}

/// Not a table, since the arguments must be shown whole.
fn print_approval(approval: &ListedApproval) {
    say(format_args!("{}  {} {}", approval.call_id, approval.skill, approval.version));
    let admin = approval.needs_admin.then(|| "an admin".to_owned());
    let needs: Vec<String> = approval.scopes.iter().cloned().chain(admin).collect();
    let not_you =
        if approval.may_answer == Some(false) { ", so you may not answer it" } else { "" };
    // That is the one caller of a router with no callers configured.
    let needs = if approval.caller == "anonymous" {
        "anyone on the router's machine, since no callers are configured".into()
    } else {
        format!("{}, and not its caller{not_you}", needs.join(" and "))
    };
    let facts = [
        ("arguments", Some(approval.arguments.to_string())),
        ("caller", Some(approval.caller.clone())),
        ("user", approval.user.clone()),
        ("part of", approval.step.as_ref().map(|step| format!("{}, at {step}", approval.called))),
        ("number", (approval.number > 1).then(|| approval.number.to_string())),
        ("intent", approval.intent.clone()),
        ("why", Some(approval.reason.clone())),
        ("needs", Some(needs)),
        ("expires", Some(approval.expires.to_string())),
    ];
    for (name, value) in facts {
        if let Some(value) = value {
            say(format_args!("  {name:<11}{}", revealed(&value)));
        }
    }
}
