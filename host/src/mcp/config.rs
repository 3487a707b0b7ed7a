//! `mcp.json`, as desktop clients and editors write it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use skillway_contracts::model::Effect;
use skillway_contracts::{SkillId, json};

use crate::child::Launch;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Server {
    pub(super) domain: String,
    pub(super) transport: Transport,
    /// By tool, in place of what its annotations say.
    pub(super) effects: BTreeMap<String, Effect>,
    pub(super) disabled_tools: Vec<String>,
    pub(super) replicas: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Transport {
    Stdio(Launch),
    Http { url: String, headers: BTreeMap<String, String> },
}

/// Other keys belong to other clients, and are passed over.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: BTreeMap<String, String>,
    disabled: bool,
    #[serde(rename = "disabledTools", alias = "excludeTools")]
    disabled_tools: Vec<String>,
    effects: BTreeMap<String, Effect>,
    replicas: bool,
    confine: Option<crate::child::Confinement>,
}

/// Each server by its key, or what is wrong with that entry alone.
pub(crate) type Servers = Vec<(String, Result<Server, String>)>;

pub(crate) fn read(path: &Path) -> Result<Servers, String> {
    let document = json::parse_file(&std::fs::read(path).map_err(|error| error.to_string())?)
        .map_err(|error| format!("not JSON: {error}"))?;
    let entries = ["mcpServers", "servers"].into_iter().find_map(|key| document[key].as_object());
    let folder = path.parent().unwrap_or(Path::new("."));
    let server = |(key, entry): (&String, &Value)| {
        Some((key.clone(), server(key, entry, folder).transpose()?))
    };
    Ok(entries.ok_or("it has no mcpServers object")?.iter().filter_map(server).collect())
}

fn server(key: &str, entry: &Value, folder: &Path) -> Result<Option<Server>, String> {
    // Passed over, it would leave the server unconfined.
    let mut keys = entry.as_object().into_iter().flat_map(|members| members.keys());
    if let Some(near) = keys.find(|key| {
        *key != "confine"
            && ["confin", "confine", "confined", "confines", "confinement"]
                .contains(&key.to_lowercase().as_str())
    }) {
        return Err(format!("{near} should be confine"));
    }
    // serde's own message would quote the value, which may be a key.
    let entry: Entry = serde_path_to_error::deserialize(entry).map_err(|error| {
        match error.path().to_string() {
            path if path.starts_with("confine") => {
                "confine takes read and write, which are lists of paths, and network and required"
                    .into()
            }
            path if path.starts_with("effects") => {
                format!("{path} must be read, idempotent or write")
            }
            path => format!(
                "{path} has the wrong type; commands, arguments, variables and headers are strings"
            ),
        }
    })?;
    if entry.disabled {
        return Ok(None);
    }
    let domain = key.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    SkillId::new(&domain, "server").map_err(|error| error.to_string())?;
    let transport = match (entry.command, entry.url) {
        _ if entry.r#type.as_deref() == Some("sse") => {
            return Err("the older HTTP+SSE transport is not supported; use Streamable HTTP".into());
        }
        (Some(command), None) => {
            let folder = entry.cwd.map_or_else(|| folder.to_owned(), |cwd| folder.join(cwd));
            Transport::Stdio(Launch {
                command: [vec![command], entry.args].concat(),
                env: entry.env,
                folder,
                confine: entry.confine,
            })
        }
        (None, Some(_)) if entry.confine.is_some() => {
            return Err("confine needs a command; it cannot hold a server at a url".into());
        }
        (None, Some(url)) => Transport::Http { url, headers: entry.headers },
        _ => return Err("it needs either a command or a url".into()),
    };
    Ok(Some(Server {
        domain,
        transport,
        effects: entry.effects,
        disabled_tools: entry.disabled_tools,
        replicas: entry.replicas,
    }))
}
