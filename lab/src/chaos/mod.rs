//! `skillway chaos`: a folder's skills under steady load and real faults.

mod faults;
mod record;

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use serde_json::{Value, json};
use skillway_client::Client;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::load::{Sample, Target, steady, targets};
use crate::rig::Footprint;
use crate::{Check, Error, Progress, Report, Rig, Setup, Subject, Suite};
pub use faults::Fault;
use record::Record;

const CALM: &str = "calm";
/// In a long run, the faults take turns of this length.
const MAX_TURN: Duration = Duration::from_secs(20);
const MAX_TIME: Duration = Duration::from_secs(7 * 86_400);

/// What to do. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the command's flags describe them")]
pub struct Options {
    pub skills: Vec<String>,
    pub faults: Vec<Fault>,
    pub together: bool,
    pub time: Duration,
    pub seed: u64,
    pub workers: usize,
    pub delay_ms: RangeInclusive<u64>,
    pub memory_mb: u64,
    pub disk_mb_per_second: f64,
}

impl Default for Options {
    fn default() -> Self {
        let (faults, time) = (Fault::ALL.into(), Duration::from_secs(70));
        Self {
            skills: Vec::new(),
            faults,
            together: false,
            time,
            seed: 1,
            workers: 2,
            delay_ms: 200..=2000,
            memory_mb: 512,
            disk_mb_per_second: 1.0,
        }
    }
}

impl Options {
    fn check(&self) -> Result<(), String> {
        let rules = [
            (!self.faults.is_empty(), "name at least one fault"),
            (
                (Duration::from_secs(1)..=MAX_TIME).contains(&self.time),
                "the time must be from a second to a week",
            ),
            ((1..=16).contains(&self.workers), "there may be 1 to 16 workers"),
            (
                !self.delay_ms.is_empty() && *self.delay_ms.end() <= 2500,
                "the delay may be up to 2.5 s, past which no connection can be made",
            ),
            (
                (16..=1 << 20).contains(&self.memory_mb),
                "the memory limit must be from 16 MB to 1 TB",
            ),
            (
                (0.001..=1e6).contains(&self.disk_mb_per_second),
                "the disk limit must be from 0.001 to 1000000 MB a second",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule.into()))
    }

    /// The calm, and then the faults, in an order that the seed decides.
    fn turns(&self, rng: &mut fastrand::Rng) -> (Vec<Vec<Fault>>, Duration) {
        let mut round: Vec<Vec<Fault>> = if self.together {
            vec![self.faults.clone()]
        } else {
            self.faults.iter().map(|fault| vec![*fault]).collect()
        };
        let count = (round.len() + 1).max(self.time.div_duration_f64(MAX_TURN).ceil() as usize);
        let mut turns = vec![Vec::new()];
        while turns.len() < count {
            rng.shuffle(&mut round);
            turns.extend(round.iter().take(count - turns.len()).cloned());
        }
        (turns, self.time / count as u32)
    }
}

fn name_of(turn: &[Fault]) -> String {
    match turn {
        [] => CALM.into(),
        faults => faults.iter().map(|fault| fault.name()).collect::<Vec<_>>().join("+"),
    }
}

#[derive(Clone)]
struct Turn {
    name: String,
    /// While its faults are in force.
    time: Range<Instant>,
}

struct Run<'a> {
    rig: &'a Rig,
    records: Vec<Mutex<Record>>,
    /// The last few.
    turns: Mutex<VecDeque<Turn>>,
    over: CancellationToken,
}

impl Run<'_> {
    /// The name of the turn that a call belongs to, and whether it was sent and answered within that.
    fn turn_of(&self, sample: &Sample) -> (String, bool) {
        let ended = sample.sent_at + sample.took;
        let turns = self.turns.lock();
        let turn_at = |at| turns.iter().rfind(|turn| turn.time.start <= at);
        // A call that the first fault overtook says nothing about the calm.
        let turn = turn_at(sample.sent_at).filter(|turn| turn.name != CALM).or(turn_at(ended));
        turn.map_or((CALM.into(), true), |turn| {
            (
                turn.name.clone(),
                turn.name == CALM
                    || (turn.time.contains(&sample.sent_at) && turn.time.contains(&ended)),
            )
        })
    }

    async fn load(&self, target: &Target<'_>, record: &Mutex<Record>) {
        let samples =
            steady(&self.rig.client, &target.contract, target.usual_cases(), self.over.cancelled());
        let judge = |sample: Sample| async move {
            let is_fresh = sample.reply["meta"]["path"] == "healthy" && sample.reply["ok"] == true;
            let meaning = match sample.reply["detail"].as_str() {
                _ if is_fresh => {
                    Some(sample.case.expect.meaning(&sample.case.arguments, &sample.reply).await)
                }
                Some(detail) if !sample.is_unanswered() && !target.scenarios.is_empty() => {
                    Some(Err(format!("it gave {}: {detail}", sample.reply["error"])))
                }
                _ => None,
            };
            let (turn, is_whole) = self.turn_of(&sample);
            record.lock().note(&turn, is_whole, target, &sample, meaning);
        };
        samples.for_each_concurrent(8, judge).await;
    }

    async fn take_turns(&self, options: &Options, progress: Progress<'_>) -> Result<(), Error> {
        let (_ends_the_load, mut rng) =
            (self.over.clone().drop_guard(), fastrand::Rng::with_seed(options.seed));
        let (turns, length) = options.turns(&mut rng);
        for (index, faults) in turns.iter().enumerate() {
            let name = name_of(faults);
            progress(&format!(
                "[{}/{}] {name}, for {:.1} s",
                index + 1,
                turns.len(),
                length.as_secs_f64()
            ));
            let began = Instant::now();
            let mut inflicted = Vec::new();
            for fault in faults {
                let (seed, count) = (rng.u64(..), if fault.befalls_all() { usize::MAX } else { 1 });
                inflicted.extend(
                    self.rig
                        .instances
                        .iter()
                        .take(count)
                        .map(|on| fault.inflict(on, options, seed, began + length)),
                );
            }
            {
                let mut turns = self.turns.lock();
                turns.push_back(Turn { name: name.clone(), time: began..began + length });
                if turns.len() > 16 {
                    turns.pop_front();
                }
            }
            let mut outcome = Ok(Vec::new());
            let turn = async {
                outcome = tokio::join!(try_join_all(inflicted), sleep(length)).0;
                // What follows a fault is that fault's doing, and not the next one's.
                if !faults.is_empty() && index + 1 < turns.len() {
                    let _ = self
                        .rig
                        .settle(|reason| {
                            !reason.contains("promised p95") && !reason.starts_with("degraded")
                        })
                        .await;
                }
            };
            let used = self.rig.measure(turn).await;
            let killed_at_bytes = outcome?.into_iter().flatten().max();
            for record in &self.records {
                let mut record = record.lock();
                let phase = record.phase(&name);
                if let Some(bytes) = killed_at_bytes {
                    phase.over_memory = Some(format!(
                        "a process held {} MB, over the limit of {} MB, and was killed",
                        bytes >> 20,
                        options.memory_mb
                    ));
                }
                let stats = &mut phase.stats;
                stats.time += began.elapsed();
                stats.footprint = stats.footprint.into_iter().chain(used).reduce(|a, b| {
                    Footprint { peak_bytes: a.peak_bytes.max(b.peak_bytes), cpu: a.cpu + b.cpu }
                });
            }
        }
        Ok(())
    }
}

/// Starts workers of its own for the folder, and touches nothing else.
pub async fn run(
    setup: &Setup,
    suite: &Suite,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Report, Error> {
    options.check()?;
    // As an operator would set it on such a network. Otherwise a slow worker would count as a dead one.
    let probe_ms =
        500 + if options.faults.contains(&Fault::Delay) { *options.delay_ms.end() } else { 0 };
    let rig =
        Rig::start(setup, suite, options.workers, &format!("probe_timeout_ms = {probe_ms}"), "")
            .await?;
    let (targets, mut subjects) = targets(&rig, suite, &options.skills).await?;
    let (targets, idle): (Vec<_>, Vec<_>) =
        targets.into_iter().partition(|target| !target.usual_cases().is_empty());
    if targets.is_empty() && subjects.is_empty() {
        return Err(Error::Setup("no skill has a scenario to make load from".into()));
    }
    let run = Run {
        rig: &rig,
        records: targets.iter().map(|_| Mutex::default()).collect(),
        turns: Mutex::default(),
        over: CancellationToken::new(),
    };
    if !targets.is_empty() {
        let loads = join_all(
            targets.iter().zip(&run.records).map(|(target, record)| run.load(target, record)),
        );
        tokio::join!(run.take_turns(options, progress), loads).0?;
    }
    let mut figures = serde_json::Map::new();
    for (target, record) in targets.iter().zip(run.records) {
        let record = record.into_inner();
        figures.insert(
            target.contract.id().to_string(),
            record
                .phases
                .iter()
                .map(|(name, phase)| (name.clone(), phase.stats.summary()))
                .collect(),
        );
        subjects.push(record.conclude(target));
    }
    subjects.extend(idle.iter().map(|it| {
        Subject::named(
            it.contract.id().as_str(),
            vec![Check::new(CALM, "load", None, "no scenario gives it a call to make")],
        )
    }));
    for subject in &subjects {
        progress(&format!("{} {}", subject.id, subject.version.as_deref().unwrap_or_default()));
        subject.checks.iter().for_each(|check| progress(&check.to_string()));
    }
    let (turns, _) = options.turns(&mut fastrand::Rng::with_seed(options.seed));
    let details = json!({
        "seed": options.seed, "workers": options.workers, "duration_ms": options.time.as_millis() as u64,
        "delay_ms": [options.delay_ms.start(), options.delay_ms.end()], "memory_mb": options.memory_mb,
        "disk_mbps": options.disk_mb_per_second,
        "schedule": turns.iter().map(|turn| name_of(turn)).collect::<Vec<_>>(), "phases": figures,
    });
    Ok(Report::new("chaos", subjects, details))
}

/// Puts a report's overrides in force on every router, beside any others that are there. Returns the skills.
pub async fn apply(client: &Client, report: &Report) -> Result<Vec<String>, Error> {
    fn merge(into: &mut Value, new: &Value) {
        match new.as_object() {
            Some(members) => members.iter().for_each(|(key, value)| merge(&mut into[key], value)),
            None => *into = new.clone(),
        }
    }
    let mut applied = Vec::new();
    for subject in report.subjects.iter().filter(|subject| !subject.overrides.is_null()) {
        let mut overrides = client.rollout(&subject.id).await?["overrides"].take();
        merge(&mut overrides, &subject.overrides);
        let reason = format!("from chaos with seed {}", report.details["seed"]);
        client
            .post(
                &["v1", "admin", "overrides", &subject.id],
                &json!({"overrides": overrides, "reason": reason}),
            )
            .await?;
        applied.push(subject.id.clone());
    }
    Ok(applied)
}
