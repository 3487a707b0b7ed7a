//! Reads a document, and the files that it refers to, into one value.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::{Value, json};
use skillway_contracts::json;
use url::Url;

use crate::peer_json;
use crate::web::{self, Body};

/// The member of the root that holds the other files, each as `{NAME: content}`, or as why it could not be read.
pub(super) const FILES: &str = "x-skillway-files";
/// Of all the files together.
const MAX_BYTES: usize = 64 << 20;
const MAX_FILES: usize = 10_000;
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
/// What they refer to is not needed, and often not there.
const NOT_FOLLOWED: [&str; 3] = ["x-codeSamples", "x-code-samples", "x-ms-examples"];

struct Loader {
    /// The document's own comes first.
    locations: IndexSet<Url>,
    /// For a document on disk, the folder that its references must stay in.
    folder: Option<PathBuf>,
    bytes_left: usize,
}

pub(super) fn location_of(source: &str) -> Result<Url, String> {
    if source.starts_with("http://") || source.starts_with("https://") {
        return Url::parse(source).map_err(|error| error.to_string());
    }
    let path = std::fs::canonicalize(source).map_err(|error| error.to_string())?;
    Url::from_file_path(path).map_err(|()| "it has no absolute path".into())
}

/// Every `$ref` in the result points into the result. `location` becomes where any redirects have led.
pub(super) async fn load(location: &mut Url, ref_root: Option<&Path>) -> Result<Value, String> {
    let own_folder = location.to_file_path().ok().and_then(|path| Some(path.parent()?.to_owned()));
    let chosen = ref_root
        .map(std::fs::canonicalize)
        .transpose()
        .map_err(|error| format!("--ref-root: {error}"))?;
    let mut loader = Loader {
        locations: IndexSet::from([location.clone()]),
        folder: own_folder.map(|own| chosen.unwrap_or(own)),
        bytes_left: MAX_BYTES,
    };
    let mut root = loader.read(location).await?;
    if !root.is_object() {
        return Err("it is no OpenAPI or Swagger document".into());
    }
    loader.locations = IndexSet::from([location.clone()]);
    loader.point_inwards(&mut root, location);
    let mut files = vec![Value::Null];
    while let Some(location) = loader.locations.get_index(files.len()).cloned() {
        let mut found_at = location.clone();
        let read = match loader.check_may_read(&location, files.len()) {
            Ok(()) => loader.read(&mut found_at).await,
            Err(why) => Err(why),
        };
        files.push(match read {
            Ok(mut content) => {
                loader.point_inwards(&mut content, &found_at);
                json!({name_of(&location): content})
            }
            Err(why) => {
                format!("it refers to {}, which cannot be read: {why}", file_name(&location)).into()
            }
        });
    }
    root[FILES] = files.into();
    Ok(root)
}

fn file_name(location: &Url) -> &str {
    location.path().rsplit('/').next().unwrap_or_default()
}

/// What a schema that is a whole file is called under `$defs`.
fn name_of(location: &Url) -> String {
    file_name(location)
        .split('.')
        .next()
        .unwrap_or_default()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

impl Loader {
    /// A document is someone else's text, and what it refers to ends up in a contract that everyone can read.
    fn check_may_read(&self, location: &Url, number: usize) -> Result<(), String> {
        if number > MAX_FILES {
            return Err(format!("a document may have at most {MAX_FILES} files"));
        }
        let Some(folder) = &self.folder else {
            let is_beside_it = location.origin() == self.locations[0].origin();
            return is_beside_it
                .then_some(())
                .ok_or_else(|| "it is on another host; bundle the document first".into());
        };
        let path =
            Some(location).filter(|it| it.scheme() == "file").and_then(|it| it.to_file_path().ok());
        let path = path.ok_or("a document on disk is not followed to a URL; bundle it first")?;
        let real = path.canonicalize().map_err(|error| error.to_string())?;
        let is_inside = real.starts_with(folder) && real.is_file();
        is_inside.then_some(()).ok_or_else(|| {
            "it lies outside the document's folder; name one that holds both with --ref-root".into()
        })
    }

    async fn read(&mut self, location: &mut Url) -> Result<Value, String> {
        let too_large = || format!("it is over the limit of {MAX_BYTES} bytes");
        let body = if location.scheme() == "file" {
            let path = location.to_file_path().unwrap_or_default();
            if path.metadata().map_err(|error| error.to_string())?.len() > self.bytes_left as u64 {
                return Err(too_large());
            }
            Body {
                bytes: std::fs::read(path).map_err(|error| error.to_string())?,
                media_type: None,
            }
        } else {
            self.fetch(location).await?.ok_or_else(too_large)?
        };
        self.bytes_left = self.bytes_left.saturating_sub(body.bytes.len());
        let text = body.text();
        // Bytes that could not be decoded would be garbled in every description and enum.
        if text.contains(char::REPLACEMENT_CHARACTER) {
            skillway_contracts::text::decode(&body.bytes)?;
        }
        let is_named_yaml =
            [".yaml", ".yml"].iter().any(|ending| location.path().to_lowercase().ends_with(ending));
        if !is_named_yaml && text.trim_start().starts_with(['{', '/']) {
            json::parse_with_comments(&peer_json::mend(&text))
                .map_err(|error| format!("not JSON: {error}"))
        } else {
            json::parse_yaml(&text).map_err(|error| format!("not YAML: {error}"))
        }
    }

    async fn fetch(&self, location: &mut Url) -> Result<Option<Body>, String> {
        let failed = |error: reqwest::Error| web::cause_of(&error);
        let request =
            web::client(10_000, true).map_err(failed)?.get(location.clone()).timeout(FETCH_TIMEOUT);
        let response = request
            .header("accept", "application/json, application/yaml, */*;q=0.8")
            .send()
            .await
            .map_err(failed)?;
        location.clone_from(response.url());
        match response.status() {
            status if status.is_success() => {
                Body::read(response, self.bytes_left).await.map_err(failed)
            }
            status if status.is_redirection() => {
                Err(format!("it answered {status}; give the address that it leads to"))
            }
            status => Err(format!("it answered {status}")),
        }
    }

    fn point_inwards(&mut self, value: &mut Value, base: &Url) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.point_inwards(item, base)),
            Value::Object(members) => {
                for (key, member) in
                    members.iter_mut().filter(|(key, _)| !NOT_FOLLOWED.contains(&key.as_str()))
                {
                    match member {
                        Value::String(reference) if key == "$ref" => self.rewrite(reference, base),
                        _ => self.point_inwards(member, base),
                    }
                }
            }
            _ => {}
        }
    }

    fn rewrite(&mut self, reference: &mut String, base: &Url) {
        let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        if file.is_empty() && *base == self.locations[0] {
            return;
        }
        let Ok(location) = base.join(file) else { return };
        let name = name_of(&location);
        *reference = match self.locations.insert_full(location).0 {
            0 => format!("#{pointer}"),
            number => format!("#/{FILES}/{number}/{name}{pointer}"),
        };
    }
}
