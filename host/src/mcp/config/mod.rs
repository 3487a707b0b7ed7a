//! `mcp.json`, as desktop clients and editors write it.

mod entry;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;

use entry::{Entry, Words};
use serde_json::Value;
use skillway_contracts::model::{Auth, Effect};
use skillway_contracts::wrapped::Part;
use skillway_contracts::{SkillId, json};
use variables::Variables;

use crate::child::Launch;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// Where each client keeps its servers. VS Code's settings have them in `mcp.servers`, and opencode in `mcp`.
const PLACES: [&str; 5] = ["/mcpservers", "/servers", "/mcp/servers", "/contextservers", "/mcp"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Server {
    pub(super) domain: String,
    pub(super) transport: Transport,
    /// By tool, in place of what its annotations say.
    pub(super) effects: BTreeMap<String, Effect>,
    /// If present, no other is served.
    included_tools: Option<Vec<String>>,
    excluded_tools: Vec<String>,
    pub(super) replicas: bool,
    pub(super) forwards_context: bool,
    resources: Option<bool>,
    prompts: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Transport {
    Stdio(Launch),
    Http(Remote),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Remote {
    pub(super) url: String,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) auth: Option<Auth>,
    pub(super) is_sse: bool,
}

impl Server {
    pub(crate) fn withholding(mut self, variables: Vec<String>) -> Self {
        if let Transport::Stdio(launch) = &mut self.transport {
            launch.withheld = variables;
        }
        self
    }

    pub(super) fn serves(&self, tool: &str) -> bool {
        // Gemini CLI lets a name be followed by arguments in brackets.
        let names = |written: &String| {
            written == "*" || written == tool || written.split('(').next() == Some(tool)
        };
        !self.excluded_tools.iter().any(names)
            && self.included_tools.as_ref().is_none_or(|all| all.iter().any(names))
    }

    /// Whoever lists the tools to serve does not expect anything else of the server to be.
    pub(super) fn names_its_tools(&self) -> bool {
        self.included_tools.as_ref().is_some_and(|names| !names.iter().any(|name| name == "*"))
    }

    /// Whether to serve `part`, if its entry says.
    pub(super) fn choice_of(&self, part: Part) -> Option<bool> {
        match part {
            Part::Resources => self.resources,
            Part::Prompts => self.prompts,
            Part::Server => None,
        }
    }

    pub(super) fn named_tools(&self) -> impl Iterator<Item = &String> {
        self.effects.keys().chain(&self.excluded_tools).chain(self.included_tools.iter().flatten())
    }
}

/// Each server by its key, or what is wrong with that entry alone.
pub(crate) type Servers = Vec<(String, Result<Server, String>)>;

pub(crate) fn read(path: &Path) -> Result<Servers, String> {
    if path.metadata().map_err(|error| error.to_string())?.len() > MAX_FILE_BYTES {
        return Err(format!("it is over the limit of {MAX_FILE_BYTES} bytes"));
    }
    let text = skillway_contracts::text::read_file(path)?;
    let document: Value =
        json::parse_with_comments(&text).map_err(|error| format!("not JSON: {error}"))?;
    let document = entry::with_plain_keys(&document)?;
    let entries = PLACES.into_iter().find_map(|place| document.pointer(place)?.as_object());
    let variables = Variables::for_file(path);
    // A key such as `$schema` or `//`, beside the servers, is none.
    let is_a_server =
        |(key, entry): &(&String, &Value)| !(entry.is_string() && key.starts_with(['$', '/', '_']));
    let server = |(key, entry): (&String, &Value)| {
        Some((key.clone(), server(key, entry, &variables).transpose()?))
    };
    Ok(entries
        .ok_or("it has no mcpServers object")?
        .iter()
        .filter(is_a_server)
        .filter_map(server)
        .collect())
}

fn server(key: &str, entry: &Value, variables: &Variables) -> Result<Option<Server>, String> {
    let Some(entry) = Entry::read(entry)? else { return Ok(None) };
    let domain = key.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    SkillId::new(&domain, "server").map_err(|error| error.to_string())?;
    let kind = entry.kind();
    let transport = match (&entry.command, entry.url()) {
        (Some(command), url) if url.is_none() || ["stdio", "local"].contains(&kind.as_str()) => {
            Transport::Stdio(launch(command, &entry, variables)?)
        }
        (_, Some(_)) if entry.confine.is_some() => {
            return Err("confine needs a command; it cannot hold a server at a url".into());
        }
        (_, Some(_)) if kind.starts_with("ws") || kind == "websocket" => {
            return Err("WebSocket is no transport of MCP's; use Streamable HTTP".into());
        }
        (command, Some(url)) if command.is_none() || !kind.is_empty() => {
            Transport::Http(remote(url, &entry, variables)?)
        }
        _ => return Err("it needs either a command or a url".into()),
    };
    Ok(Some(Server {
        domain,
        transport,
        included_tools: entry.included_tools()?,
        excluded_tools: [entry.disabled_tools, entry.exclude_tools].concat(),
        effects: entry.effects,
        replicas: entry.replicas,
        forwards_context: entry.forward_context,
        resources: entry.resources.as_bool(),
        prompts: entry.prompts.as_bool(),
    }))
}

fn translate_values(
    written: &entry::Texts,
    variables: &Variables,
) -> Result<BTreeMap<String, String>, String> {
    let set = written.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    set.map(|(name, value)| Ok((name.clone(), variables.translate(&value.0)?))).collect()
}

fn launch(command: &Words, entry: &Entry, variables: &Variables) -> Result<Launch, String> {
    let folder =
        entry.cwd.as_ref().map_or(Ok(variables.workspace.clone()), |cwd| variables.path(cwd))?;
    let mut words = match command {
        // A whole command line, which some clients split.
        Words::One(line)
            if entry.args.is_empty()
                && line.contains(' ')
                && !variables.path(line).is_ok_and(|it| it.exists())
                && !folder.join(line).exists() =>
        {
            shlex::split(line).ok_or("its command has an unclosed quote")?
        }
        Words::One(program) => vec![program.clone()],
        Words::Several(words) => words.clone(),
    };
    words.extend(entry.args.iter().map(|argument| argument.0.clone()));
    Ok(Launch {
        command: words
            .iter()
            .map(|word| variables.translate_word(word))
            .collect::<Result<_, _>>()?,
        env: translate_values(&entry.env, variables)?,
        env_file: entry.env_file.as_ref().map(|file| variables.path(file)).transpose()?,
        folder,
        confine: entry.confine.clone(),
        ..Launch::default()
    })
}

fn remote(url: &str, entry: &Entry, variables: &Variables) -> Result<Remote, String> {
    let mut auth = entry.auth()?;
    if let Some(Auth { oauth2, .. }) = &mut auth {
        let fixed = [&mut oauth2.token_url, &mut oauth2.client_id, &mut oauth2.client_secret];
        for text in fixed.into_iter().chain(oauth2.parameters.values_mut()) {
            *text = variables.translate(text)?;
        }
    }
    let headers = translate_values(&entry.headers, variables)?;
    if auth.is_some() && headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) {
        return Err("it can have auth or an Authorization header, and not both".into());
    }
    Ok(Remote { url: variables.translate(url)?, headers, auth, is_sse: entry.kind() == "sse" })
}
