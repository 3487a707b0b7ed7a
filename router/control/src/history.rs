//! Finds calls: in the fleet's history if there is a store, and otherwise in this router's call log.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, SpanRelativeTo, Timestamp};
use serde_json::Value;
use skillway_calllog::{Line, newest_first};
use skillway_callstore::history::{Cursor, Filter, History, is_troubled};
use skillway_contracts::text::clip;
use skillway_pipeline::call::MAX_LOGGED_SESSION_BYTES;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::Skill;

use crate::api::calls::CallFilter;
use crate::api::console::has_words;
use crate::catalog;
use crate::refusal::{Refusal, bad_query};
use crate::state::RouterState;

/// How far back in a file this looks, and the most that it reads of the history at once.
/// `skillway failures` reads all of either.
const MAX_LOG_BYTES: u64 = 32 << 20;
const MAX_MATCHING_SKILLS: usize = 200;
const PAGE_LINES: usize = 500;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

fn time_in(text: &str) -> Result<Timestamp, Failure> {
    let ago = || {
        let span: jiff::Span = text.parse().ok()?;
        let ago: SignedDuration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::now().saturating_sub(ago.abs()).ok()
    };
    let time = text.parse().ok().or_else(ago);
    let time = time.ok_or_else(|| {
        bad_query("since must be a time such as 2026-12-24T10:00:00Z, or a time ago such as 90m")
    })?;
    Ok(time.max(Timestamp::UNIX_EPOCH))
}

/// The ids of those that `caller` may see, and that have all of the words.
pub(crate) fn matching_skills(shared: &RouterState, caller: &Caller, words: &str) -> Vec<String> {
    let table = shared.pipeline.routing.table.load_full();
    let is_found = |skill: &&Arc<Skill>| {
        has_words(skill.id.as_str(), words) || skill.id.alias().eq_ignore_ascii_case(words)
    };
    let found =
        table.all().filter(is_found).filter(|skill| catalog::may_see(shared, caller, skill));
    let mut ids = Vec::from_iter(found.map(|skill| skill.id.to_string()));
    ids.sort();
    ids.truncate(MAX_MATCHING_SKILLS);
    ids
}

/// Anyone but an admin finds only its own calls.
pub(crate) fn filter_for(
    shared: &RouterState,
    caller: &Caller,
    asked: &CallFilter,
) -> Result<Filter, Failure> {
    // Off loopback, an open router cannot tell one caller's calls from another's.
    if caller.is_anonymous() && !caller.admin {
        return Err(caller.denied("read the call log"));
    }
    let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let as_id =
        |name: String| shared.pipeline.skill(&name).map_or(name, |skill| skill.id.to_string());
    let after = given(&asked.after).map(|text| text.parse()).transpose();
    // Asking for a user's calls is as good as naming that user.
    let named = given(&asked.user).filter(|_| caller.acts_for_users && caller.user.is_none());
    let for_user = named.map(|user| caller.for_user(user.as_bytes())).transpose()?;
    let caller = for_user.as_deref().unwrap_or(caller);
    Ok(Filter {
        call_id: given(&asked.id),
        caller: (!caller.admin).then(|| caller.name.clone()),
        owner: (!caller.admin).then(|| caller.owner.clone()),
        session: given(&asked.session)
            .map(|session| clip(&session, MAX_LOGGED_SESSION_BYTES).into()),
        user: given(&asked.user),
        skills: given(&asked.skill).map(|name| vec![as_id(name)]).or_else(|| {
            let words = given(&asked.q)?;
            let matching = matching_skills(shared, caller, &words);
            // Calls to a skill that is not there are logged under the name that was asked for.
            Some(if matching.is_empty() { vec![words] } else { matching })
        }),
        since: given(&asked.since).as_deref().map(time_in).transpose()?,
        only_troubled: asked.troubled,
        with_feedback: asked.feedback,
        after: after.map_err(|()| bad_query("after must be the next of an earlier page"))?,
    })
}

/// Lines of the call log, newest first.
pub(crate) async fn find(
    shared: &Arc<RouterState>,
    filter: Filter,
    limit: usize,
) -> Result<Vec<(Cursor, String)>, Refusal> {
    if let Some(log) = &shared.log {
        log.flush(FLUSH_PATIENCE).await;
    }
    if let Some(history) = shared.pipeline.store.history() {
        return Ok(find_in_history(history, filter, limit).await?);
    }
    let log = shared.log_path.clone().ok_or_else(|| {
        Refusal::not_found(
            "this router keeps no call log in a file",
            "Start it with --call-log FILE, or with --store URL.",
        )
    })?;
    Ok(shared.off_the_call_path(move |_| find_in_file(&log, &filter, limit)).await?)
}

/// Whether there may be older calls than those that [`find`] has `found`, which it did not get to.
pub(crate) fn may_be_cut(shared: &RouterState, found: &[(Cursor, String)], limit: usize) -> bool {
    let bytes_read = match &shared.log_path {
        Some(log) if shared.pipeline.store.history().is_none() => skillway_calllog::files(log)
            .filter_map(|file| file.metadata().ok())
            .map(|it| it.len())
            .sum(),
        _ => found.iter().map(|(_, line)| line.len() as u64).sum::<u64>(),
    };
    found.len() >= limit || bytes_read >= MAX_LOG_BYTES
}

async fn find_in_history(
    history: &History,
    mut filter: Filter,
    limit: usize,
) -> Result<Vec<(Cursor, String)>, skillway_callstore::Error> {
    let mut found = Vec::new();
    let mut bytes = 0;
    loop {
        let page = history.find(&filter, PAGE_LINES.min(limit - found.len())).await?;
        let is_last = page.len() < PAGE_LINES;
        bytes += page.iter().map(|(_, line)| line.len() as u64).sum::<u64>();
        filter.after = page.last().map(|(cursor, _)| cursor.clone());
        found.extend(page);
        if is_last || found.len() == limit || bytes >= MAX_LOG_BYTES {
            return Ok(found);
        }
    }
}

fn find_in_file(log: &Path, filter: &Filter, limit: usize) -> Vec<(Cursor, String)> {
    let cursor_of =
        |line: &Line| Cursor { micros: line.time.as_microsecond(), call_id: line.call_id.clone() };
    let only_skill = filter.skills.as_ref().filter(|ids| ids.len() == 1).map(|ids| ids[0].as_str());
    let mentioning = filter.call_id.as_deref().or(only_skill).unwrap_or_default();
    let mut lines = newest_first(log, MAX_LOG_BYTES, mentioning);
    // Lines are not quite in the order of their times, so a page goes on from the very line.
    if let Some(after) = &filter.after {
        lines.find(|line| cursor_of(line) == *after);
    }
    lines
        .filter(|line| matches(line, filter))
        .take(limit)
        .map(|line| (cursor_of(&line), line.text))
        .collect()
}

fn matches(line: &Line, filter: &Filter) -> bool {
    let equalities = [
        (&filter.call_id, Some(&line.call_id)),
        (&filter.caller, Some(&line.caller)),
        (&filter.owner, Some(&line.owner)),
        (&filter.session, line.session.as_ref()),
        (&filter.user, line.user.as_ref()),
    ];
    equalities.iter().all(|(wanted, found)| wanted.is_none() || wanted.as_ref() == *found)
        && filter.skills.as_ref().is_none_or(|ids| ids.contains(&line.skill))
        && filter.since.is_none_or(|since| line.time >= since)
        && (filter.with_feedback || line.feedback.is_none())
        && (!filter.only_troubled || is_of_troubled_call(line))
}

fn is_of_troubled_call(line: &Line) -> bool {
    let call: Value = serde_json::from_str(&line.text).unwrap_or_default();
    let attempts = call["attempts"].as_array().map_or(0, Vec::len);
    line.feedback.is_none()
        && is_troubled(
            line.ok && line.path.as_deref() == Some("healthy"),
            line.error.as_deref(),
            attempts,
        )
}
