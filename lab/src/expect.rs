//! What a scenario expects of an answer, and whether it got that.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::text::clip;
use tokio::io::AsyncWriteExt;

const CHECKER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Expect {
    ok: Option<bool>,
    pub(crate) error: Option<String>,
    /// Objects in it need only be part of the answer's.
    #[serde(deserialize_with = "even_if_null")]
    result: Option<Value>,
    /// The same for the whole reply, with its `meta` and an error's other fields.
    reply: Option<Value>,
    pub(crate) golden: Option<PathBuf>,
    contains: Option<String>,
    /// A distance, or a percentage of the expected number.
    tolerance: Option<Value>,
    pub(crate) ignore: Vec<String>,
    path: Option<String>,
    max_ms: Option<u64>,
    pub(crate) check: Option<Vec<String>>,
    /// The golden file's content.
    #[serde(skip)]
    pub(crate) whole: Option<Value>,
    #[serde(skip)]
    pub(crate) dir: PathBuf,
}

pub(crate) fn even_if_null<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

/// How closely two values must agree.
#[derive(Default)]
pub(crate) struct Likeness<'a> {
    pub(crate) allows_more: bool,
    pub(crate) ignore: &'a [String],
    pub(crate) absolute: f64,
    pub(crate) relative: f64,
}

fn shown(value: &Value) -> String {
    clip(&value.to_string(), 120).into()
}

impl Likeness<'_> {
    /// The first place where `actual` is not as `expected`.
    pub(crate) fn difference(
        &self,
        place: &str,
        expected: &Value,
        actual: &Value,
    ) -> Option<String> {
        let is_ignored = |place: &str| {
            let general: String = place
                .split('[')
                .map(|part| {
                    part.split_once(']').map_or(part.into(), |(_, rest)| format!("[]{rest}"))
                })
                .collect();
            self.ignore.iter().any(|it| {
                [place, &general]
                    .iter()
                    .any(|place| it == place || place.strip_prefix("result.") == Some(it))
            })
        };
        match (expected, actual) {
            _ if expected == actual || is_ignored(place) => None,
            (Value::Object(wanted), Value::Object(got)) => {
                let extra =
                    got.keys().filter(|key| !self.allows_more && !wanted.contains_key(*key));
                wanted.keys().chain(extra).find_map(|key| {
                    match (format!("{place}.{key}"), wanted.get(key), got.get(key)) {
                        (place, Some(wanted), Some(got)) => self.difference(&place, wanted, got),
                        (place, wanted, _) => (!is_ignored(&place)).then(|| {
                            format!(
                                "{place} is {}",
                                if wanted.is_some() { "missing" } else { "not expected" }
                            )
                        }),
                    }
                })
            }
            (Value::Array(wanted), Value::Array(got)) if wanted.len() != got.len() => {
                Some(format!("{place} has {} items, not {}", got.len(), wanted.len()))
            }
            (Value::Array(wanted), Value::Array(got)) => wanted
                .iter()
                .zip(got)
                .enumerate()
                .find_map(|(index, (a, b))| self.difference(&format!("{place}[{index}]"), a, b)),
            _ => {
                // Two integers that differ must not pass for equal once they are floats.
                let may_be_near =
                    expected.is_f64() || actual.is_f64() || self.absolute + self.relative > 0.0;
                let is_near = expected.as_f64().zip(actual.as_f64()).is_some_and(|(a, b)| {
                    may_be_near
                        && (a - b).abs() <= (self.absolute + self.relative * a.abs()) * (1.0 + 1e-9)
                });
                (!is_near).then(|| format!("{place} is {}, not {}", shown(actual), shown(expected)))
            }
        }
    }
}

impl Expect {
    /// A case's own, with gaps filled from its scenario's.
    pub(crate) fn or(self, wider: &Self) -> Self {
        // One that expects an error is not held to the others' result.
        let wider = if self.wants_an_error() { Self::default() } else { wider.clone() };
        Self {
            ok: self.ok.or(wider.ok),
            error: self.error.or(wider.error),
            result: self.result.or(wider.result),
            reply: self.reply.or(wider.reply),
            golden: self.golden.or(wider.golden),
            contains: self.contains.or(wider.contains),
            tolerance: self.tolerance.or(wider.tolerance),
            ignore: [self.ignore, wider.ignore].concat(),
            path: self.path.or(wider.path),
            max_ms: self.max_ms.or(wider.max_ms),
            check: self.check.or(wider.check),
            ..wider
        }
    }

    /// Those in which a step may refer to earlier results.
    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.result.iter_mut().chain(&mut self.reply)
    }

    pub(crate) fn wants_an_error(&self) -> bool {
        self.error.is_some() || self.ok == Some(false)
    }

    fn likeness(&self, allows_more: bool) -> Option<Likeness<'_>> {
        let (absolute, relative) = match &self.tolerance {
            None => (0.0, 0.0),
            Some(Value::String(text)) => {
                (0.0, text.strip_suffix('%')?.trim().parse::<f64>().ok()? / 100.0)
            }
            Some(other) => (other.as_f64()?, 0.0),
        };
        (absolute + relative >= 0.0).then_some(Likeness {
            allows_more,
            ignore: &self.ignore,
            absolute,
            relative,
        })
    }

    pub(crate) fn is_sound(&self) -> Result<(), &'static str> {
        self.likeness(true).ok_or("tolerance must be a number, or a percentage such as \"1%\"")?;
        match self {
            Self { check: Some(command), .. } if command.is_empty() => {
                Err("check must be a command and its arguments")
            }
            Self { path: Some(path), .. }
                if !["healthy", "degraded", "fallback"].contains(&path.as_str()) =>
            {
                Err("path must be healthy, degraded or fallback")
            }
            _ if self.wants_an_error()
                && (self.ok == Some(true) || self.result.is_some() || self.whole.is_some()) =>
            {
                Err("it expects both an error and a result")
            }
            _ => Ok(()),
        }
    }

    /// What is wrong with how the call went.
    pub(crate) fn manner(&self, reply: &Value, took: Duration) -> Result<(), String> {
        let (meta, text) =
            (&reply["meta"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        match (reply["error"].as_str(), &self.error, &self.path) {
            (None, wanted, _) if self.wants_an_error() => Err(format!(
                "it succeeded, and should have given {}",
                wanted.as_deref().unwrap_or("an error")
            )),
            (Some(code), wanted, _)
                if !self.wants_an_error()
                    || wanted.as_ref().is_some_and(|wanted| wanted != code) =>
            {
                Err(format!("it gave {code}: {}", text(&reply["detail"])))
            }
            (None, _, Some(path)) if meta["path"] != *path => {
                Err(format!("it took the {} path, not the {path} one", text(&meta["path"])))
            }
            // Or a skill that always fails would pass on its backup's merits.
            (None, _, None) if meta["path"] == "fallback" => {
                Err(format!("a fallback answered, because {}", text(&meta["reason"])))
            }
            _ => self.max_ms.filter(|ms| took > Duration::from_millis(*ms)).map_or(Ok(()), |ms| {
                Err(format!("it took {} ms, and may take {ms}", took.as_millis()))
            }),
        }
    }

    /// What is wrong with what it said.
    pub(crate) async fn meaning(&self, arguments: &str, reply: &Value) -> Result<(), String> {
        for (expected, allows_more) in [(&self.result, true), (&self.whole, false)] {
            let difference = expected.as_ref().zip(self.likeness(allows_more)).and_then(
                |(expected, likeness)| likeness.difference("result", expected, &reply["result"]),
            );
            difference.map_or(Ok(()), Err)?;
        }
        if let Some((expected, likeness)) = self.reply.as_ref().zip(self.likeness(true)) {
            likeness.difference("reply", expected, reply).map_or(Ok(()), Err)?;
        }
        let said = if reply["ok"] == true { &reply["result"] } else { &reply["detail"] };
        if let Some(text) = self.contains.as_ref().filter(|text| {
            !said.as_str().map_or_else(|| said.to_string(), String::from).contains(*text)
        }) {
            return Err(format!("{} does not contain {text:?}", shown(said)));
        }
        let Some([program, words @ ..]) = self.check.as_deref() else { return Ok(()) };
        let mut input = reply.clone();
        input["arguments"] = serde_json::from_str(arguments).unwrap_or(json!({}));
        let mut command = tokio::process::Command::new(if program.contains('/') {
            self.dir.join(program)
        } else {
            program.into()
        });
        command
            .args(words)
            .current_dir(&self.dir)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .map_err(|error| format!("cannot run the checker {program}: {error}"))?;
        let stdin = child.stdin.take();
        // A checker need not read all that it is given.
        let feed = async { stdin?.write_all(input.to_string().as_bytes()).await.ok() };
        let ran = tokio::time::timeout(CHECKER_TIMEOUT, async {
            tokio::join!(feed, child.wait_with_output()).1
        })
        .await;
        let output = ran
            .map_err(|_| "the checker did not end in 60 s")?
            .map_err(|error| error.to_string())?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            .trim()
            .lines()
            .last()
            .map(String::from);
        if output.status.success() {
            Ok(())
        } else {
            Err(format!("the checker said: {}", said.unwrap_or(output.status.to_string())))
        }
    }
}
