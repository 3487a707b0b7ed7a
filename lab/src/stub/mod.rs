//! Stubs: what stands in for another skill, or for an HTTP skill's source, during one scenario.

pub(crate) mod endpoint;
pub(crate) mod skill;

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use skillway_contracts::model::Effect;

use crate::expect::{Likeness, even_if_null};

const MAX_STUBS: usize = 64;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Stub {
    pub(crate) skill: String,
    /// Counted from 1. Without it, the whole skill is replaced.
    pub(crate) endpoint: Option<usize>,
    /// These two describe a skill that the folder does not have.
    effect: Option<Effect>,
    version: Option<String>,
    answer: Option<Answer>,
    /// One for each call, of which the last repeats.
    #[serde(default)]
    answers: Vec<Answer>,
    #[serde(default)]
    expect: Expected,
    /// It is its file's, and gives way to a scenario's own.
    #[serde(skip)]
    is_inherited: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Answer {
    #[serde(deserialize_with = "even_if_null")]
    result: Option<Value>,
    error: Option<String>,
    detail: Option<String>,
    status: Option<u16>,
    headers: BTreeMap<String, String>,
    body: Option<Value>,
    fail: Option<Failure>,
    delay_ms: u32,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Failure {
    /// It takes no call.
    Down,
    /// It takes the call, and breaks.
    Fault,
    /// It takes the call, and never answers.
    Hang,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    calls: Option<usize>,
    /// Part of what the last call brought.
    received: Option<Value>,
}

/// A scenario's own, and then those of its file.
pub(crate) fn combine(mut own: Vec<Stub>, of_file: &[Stub]) -> Result<Vec<Stub>, String> {
    own.extend(of_file.iter().map(|stub| Stub { is_inherited: true, ..stub.clone() }));
    for stub in &own {
        stub.check().map_err(|cause| format!("{stub}: {cause}"))?;
    }
    in_force(own)
}

/// Leaves out the file's stubs that the scenario replaces. Names are compared as they are spelt, so this is done
/// again once they have become ids.
pub(crate) fn in_force(all: Vec<Stub>) -> Result<Vec<Stub>, String> {
    let mut kept: Vec<Stub> = Vec::new();
    for stub in all {
        match kept.iter().find(|earlier| earlier.overlaps(&stub)) {
            None if kept.len() == MAX_STUBS => {
                return Err(format!("it may have at most {MAX_STUBS} stubs"));
            }
            None => kept.push(stub),
            Some(earlier) if stub.is_inherited && !earlier.is_inherited => {}
            Some(_) => return Err(format!("{stub}: another stub already stands in for it")),
        }
    }
    Ok(kept)
}

impl std::fmt::Display for Stub {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.endpoint {
            Some(number) => write!(f, "the stub for endpoint {number} of {}", self.skill),
            None => write!(f, "the stub for {}", self.skill),
        }
    }
}

impl Stub {
    fn overlaps(&self, other: &Self) -> bool {
        self.skill == other.skill && self.endpoint.zip(other.endpoint).is_none_or(|(a, b)| a == b)
    }

    fn all_answers(&self) -> impl Iterator<Item = &Answer> {
        self.answer.iter().chain(&self.answers)
    }

    fn is_down(&self) -> bool {
        self.all_answers().any(|answer| answer.fail == Some(Failure::Down))
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.answer.is_some() != self.answers.is_empty() {
            return Err("it needs either answer or answers");
        }
        if self.is_down() && self.answers.len() > 1 {
            return Err("one that is down gets no calls, so it can have no other answer");
        }
        match self.endpoint {
            Some(_) => self.all_answers().try_for_each(endpoint::check),
            None => self.all_answers().try_for_each(skill::check),
        }
    }
}

/// A stub in use.
pub(crate) struct Running {
    pub(crate) stub: Stub,
    received: Mutex<Received>,
}

#[derive(Default)]
struct Received {
    calls: usize,
    last: Value,
}

impl Running {
    pub(crate) fn new(stub: &Stub) -> Self {
        Self { stub: stub.clone(), received: Mutex::default() }
    }

    /// Counts a call, and gives its answer once that is due.
    async fn answer_to(&self, request: Value) -> Answer {
        let answer = {
            let mut received = self.received.lock();
            received.calls += 1;
            received.last = request;
            self.stub.all_answers().take(received.calls).last().cloned().unwrap_or_default()
        };
        tokio::time::sleep(Duration::from_millis(answer.delay_ms.into())).await;
        answer
    }

    /// What is wrong with the calls that it got.
    pub(crate) fn judge(&self) -> Result<(), String> {
        let stub = &self.stub;
        let Received { calls, last } = &*self.received.lock();
        if let Some(wanted) = stub.expect.calls.filter(|wanted| wanted != calls) {
            return Err(format!("{stub} got {calls} calls, not {wanted}"));
        }
        // Nothing else would show that the name of a skill from elsewhere is misspelt.
        if stub.effect.is_some()
            && *calls == 0
            && stub.expect.calls.is_none()
            && !stub.is_down()
            && !stub.is_inherited
        {
            return Err(format!("{stub} got no call; check its name, or expect calls: 0"));
        }
        let Some(wanted) = &stub.expect.received else { return Ok(()) };
        if *calls == 0 {
            return Err(format!("{stub} got no call"));
        }
        let likeness = Likeness { allows_more: true, ..Likeness::default() };
        likeness
            .difference("received", wanted, last)
            .map_or(Ok(()), |it| Err(format!("at {stub}, {it}")))
    }
}
