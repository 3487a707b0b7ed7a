//! `skillway failures`: clusters from call logs, and scenarios from those.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::{Value, json};
use skillway_calllog::{Line, Mined, Miner};
use skillway_contracts::Redactor;
use skillway_contracts::text::clip;

use crate::{Check, Error, Progress, Report, Subject};

/// Hands over each line since `since`, oldest file first. Returns how many could not be read.
fn read(
    logs: &[PathBuf],
    since: Timestamp,
    progress: Progress,
    mut take: impl FnMut(Line),
) -> Result<u64, Error> {
    let (mut unreadable, mut bytes) = (0, 0usize);
    let rotated = |log: &PathBuf| {
        let older: Vec<PathBuf> =
            skillway_calllog::files(log).skip(1).filter(|file| !logs.contains(file)).collect();
        older.into_iter().rev().chain([log.clone()])
    };
    for path in logs.iter().flat_map(rotated) {
        let cannot = |error: std::io::Error| format!("cannot read {}: {error}", path.display());
        let file: Box<dyn BufRead> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin().lock()),
            _ => Box::new(BufReader::with_capacity(256 << 10, File::open(&path).map_err(cannot)?)),
        };
        for line in skillway_calllog::lines(file) {
            let Some(line) = line.map_err(cannot)? else {
                unreadable += 1;
                continue;
            };
            if (bytes + line.text.len()) >> 27 != bytes >> 27 {
                progress(&format!("read {} MB", (bytes + line.text.len()) >> 20));
            }
            bytes += line.text.len();
            if line.time >= since {
                take(line);
            }
        }
    }
    if bytes == 0 && unreadable > 0 {
        Err(Error::Setup("that is not a call log of a format that this release reads".into()))
    } else {
        Ok(unreadable)
    }
}

fn mine(
    logs: &[PathBuf],
    since: Timestamp,
    top: usize,
    progress: Progress,
    mut see: impl FnMut(&Line),
) -> Result<(Mined, u64), Error> {
    let mut miner = Miner::default();
    let unreadable = read(logs, since, progress, |line| (see(&line), miner.add(line)).1)?;
    Ok((miner.finish(top), unreadable))
}

/// The `top` clusters, each as a failed check.
pub fn run(
    logs: &[PathBuf],
    since: Timestamp,
    top: usize,
    progress: Progress,
) -> Result<Report, Error> {
    let (mined, unreadable) = mine(logs, since, top, progress, |_| {})?;
    let check = |it: &skillway_calllog::Cluster| {
        Check::new(
            json!(it.cause).as_str().unwrap_or_default(),
            &format!("{} {} ({})", it.skill, it.error, it.id),
            false,
            format!("{} times, {}: {}", it.count, it.trend, it.pattern),
        )
    };
    let (subject, mut details) =
        (Subject::named("calls", mined.clusters.iter().map(check).collect()), json!(mined));
    details["unreadable_lines"] = unreadable.into();
    Ok(Report::new("failures", vec![subject], details))
}

/// A scenario is shared more widely than a log, so addresses go too.
fn anonymous(text: &str) -> String {
    let is_apart = |c: char| !c.is_alphanumeric() && !"@._+-".contains(c);
    let word = |piece: &str| {
        let word = piece.trim_end_matches(is_apart).trim_end_matches('.');
        let is_address = word.split_once('@').is_some_and(|(user, host)| {
            !user.is_empty() && host.contains('.') && host.ends_with(char::is_alphabetic)
        });
        if is_address { piece.replacen(word, "user@example.com", 1) } else { piece.into() }
    };
    text.split_inclusive(is_apart).map(word).collect()
}

fn scrubbed(value: Value) -> Value {
    match value {
        Value::String(text) => anonymous(&text).into(),
        Value::Array(items) => items.into_iter().map(scrubbed).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, value)| (key, scrubbed(value))).collect()
        }
        other => other,
    }
}

/// A scenario file for `which`: a cluster's rank or id, or a call's id.
pub fn to_scenario(
    logs: &[PathBuf],
    since: Timestamp,
    which: &str,
    progress: Progress,
) -> Result<Value, Error> {
    let mut named = None;
    let (mined, _) = mine(logs, since, 1000, progress, |line| {
        named = named.take().or_else(|| (line.call_id == which).then(|| line.text.clone()))
    })?;
    let cluster = mined
        .clusters
        .iter()
        .enumerate()
        .find(|(index, it)| it.id == which || (index + 1).to_string() == which)
        .map(|(_, it)| it);
    let call = cluster.map(|it| it.example.clone()).or_else(|| serde_json::from_str(&named?).ok());
    let call = call.ok_or_else(|| format!("no cluster or call in that time is {which:?}"))?;

    let (text, mut redactor) =
        (|key: &str| call[key].as_str().unwrap_or_default(), Redactor::default());
    let arguments =
        serde_json::from_str::<Value>(&redactor.json(if call["arguments_bytes"] == 0 {
            "{}"
        } else {
            text("raw_arguments")
        }))
        .ok()
        .map(scrubbed);
    let say = Some(anonymous(&redactor.words(text("intent")))).filter(|words| !words.is_empty());
    let (skill, error, is_wrong_skill) = (
        text("skill"),
        text("error"),
        cluster.is_some_and(|it| it.cause == skillway_calllog::Cause::WrongSkill),
    );
    let mut file = json!({"format": 1});
    if is_wrong_skill || error == "skill_not_found" {
        let say = say.ok_or_else(|| "a wrong choice can be replayed only from the user's words, and this call came with no X-Skill-Intent".to_owned())?;
        file["selection"] =
            json!([{"say": say, "expect": {"not_skill": skill}, "past_failure": true}]);
        return Ok(file);
    }
    let arguments = arguments
        .ok_or_else(|| "that call's arguments are not in the log as whole JSON".to_owned())?;
    let is_refusal = error == "invalid_parameters"
        || (!error.is_empty()
            && error != "cancelled"
            && !skillway_contracts::GUARD_ERRORS.contains(&error)
            && !skillway_contracts::RESERVED_ERRORS.contains(&error));
    let name = format!(
        "from the field: {}",
        anonymous(&redactor.words(&clip(cluster.map_or(error, |it| &it.pattern), 80)))
    );
    file["skill"] = skill.into();
    file["scenarios"] = json!([{"name": name.trim_end_matches([':', ' ']), "arguments": arguments, "expect": if is_refusal { json!({"error": error}) } else { json!({"ok": true}) }}]);
    if let Some(say) = say.filter(|_| error == "invalid_parameters") {
        file["selection"] = json!([{"say": say, "past_failure": true}]);
    }
    Ok(file)
}
