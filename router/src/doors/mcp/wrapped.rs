//! Wrapped servers' resources, prompts and instructions, which come from the skills that stand for them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::HeaderMap;
use rmcp::ErrorData;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillway_contracts::SkillId;
use skillway_contracts::text::clip;
use skillway_contracts::wrapped::{DESCRIBE, Part, RESOURCE_NOT_FOUND, listed_by};
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Code, Failure};

use super::request::{Context, read, refusal};
use super::{Incoming, names};
use crate::doors;

/// A server that takes longer is left out of that list.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(1);
const SERVERS_AT_ONCE: usize = 32;
/// A page ends with the server that takes it past this.
const PAGE_BYTES: usize = 1 << 20;
/// They go into a model's context whole.
const MAX_INSTRUCTION_BYTES: usize = 64 << 10;

fn request(method: &str, params: Value) -> bytes::Bytes {
    json!({"method": method, "params": params}).to_string().into()
}

/// The domains of the servers that have `part`, in order.
fn servers_with(shared: &RouterState, part: Part) -> Vec<String> {
    let table = shared.pipeline.routing.table.load();
    let ids = table.server_parts.iter().filter(|id| Part::named(id) == Some(part));
    let mut domains: Vec<String> = ids.map(|id| id.domain().into()).collect();
    domains.sort();
    domains
}

/// What each wanted server that answers says of itself, by its domain.
pub(super) async fn describe_servers(
    shared: &RouterState,
    is_wanted: impl Fn(&String) -> bool,
) -> Vec<(String, Value)> {
    let describe = async |domain: String| {
        let id = Part::Server.id_in(&domain);
        let arguments = request(DESCRIBE, json!({}));
        let answer = shared
            .pipeline
            .call_unrecorded(Caller::router(), None, &id, arguments, DESCRIBE_TIMEOUT)
            .await;
        Some((domain, serde_json::from_slice(&answer.ok()?.result).ok()?))
    };
    let asking: Vec<_> =
        servers_with(shared, Part::Server).into_iter().filter(is_wanted).map(describe).collect();
    let described: Vec<_> = stream::iter(asking).buffered(SERVERS_AT_ONCE).collect().await;
    described.into_iter().flatten().collect()
}

/// The servers as one request of a client's sees them.
pub(super) struct WrappedServers<'a> {
    shared: &'a Arc<RouterState>,
    headers: HeaderMap,
    incoming: Incoming,
}

impl<'a> WrappedServers<'a> {
    pub(super) fn new(shared: &'a Arc<RouterState>, context: &Context) -> Result<Self, ErrorData> {
        let (headers, incoming) = read(context)?;
        Ok(Self { shared, headers, incoming })
    }

    fn is_in_filter(&self, domain: &str) -> bool {
        self.incoming.filters.domain.as_ref().is_none_or(|only| only == domain)
    }

    /// Those whose `part` this client is shown.
    fn servers_with(&self, part: Part) -> Vec<String> {
        let pipeline = &self.shared.pipeline;
        let may_call = |domain: &String| {
            let skill = pipeline.skill(&part.id_in(domain));
            skill.is_some_and(|skill| pipeline.may_call_any_version(&self.incoming.caller, &skill))
        };
        let mut domains = servers_with(self.shared, part);
        domains.retain(|domain| self.is_in_filter(domain) && may_call(domain));
        domains
    }

    /// Those of the servers of which the caller may use anything, each under a heading.
    pub(super) async fn instructions(&self) -> Option<String> {
        let table = self.shared.pipeline.routing.table.load_full();
        if table.server_parts.is_empty() {
            return None;
        }
        let mut usable = self.servers_with(Part::Resources);
        usable.extend(self.servers_with(Part::Prompts));
        let mut others = servers_with(self.shared, Part::Server);
        others.retain(|domain| self.is_in_filter(domain) && !usable.contains(domain));
        for skill in table.each() {
            let index = others.iter().position(|domain| domain == skill.id.domain());
            let may_call =
                |_: &usize| self.shared.pipeline.may_call_any_version(&self.incoming.caller, skill);
            usable.extend(index.filter(may_call).map(|index| others.swap_remove(index)));
        }
        let described = describe_servers(self.shared, |domain| usable.contains(domain)).await;
        let section = |(domain, description): &(String, Value)| {
            let text =
                description["instructions"].as_str().filter(|text| !text.trim().is_empty())?;
            let example = SkillId::new(domain, "NAME").ok()?.alias();
            Some(format!(
                "# The server {domain}, whose tool NAME is called {example} here\n\n{text}"
            ))
        };
        let sections: Vec<String> = described.iter().filter_map(section).collect();
        (!sections.is_empty()).then(|| clip(&sections.join("\n\n"), MAX_INSTRUCTION_BYTES).into())
    }

    /// A page of all servers' items. One that is no `Item` is left out, since a client would refuse the list.
    pub(super) async fn list<Item: DeserializeOwned>(
        &self,
        part: Part,
        method: &str,
        cursor: Option<String>,
    ) -> Result<Value, ErrorData> {
        // Each list is fetched afresh from every server.
        self.shared
            .pipeline
            .count_against_rate_limit(&self.incoming.caller)
            .map_err(|failure| refusal(&failure))?;
        let member = listed_by(method).unwrap_or_default();
        let session = self
            .headers
            .get("x-session-id")
            .map(|it| String::from_utf8_lossy(it.as_bytes()).trim().to_owned());
        let list_of = async |domain: String| {
            let id = part.id_in(&domain);
            let caller = self.incoming.caller.clone();
            let arguments = request(method, json!({}));
            let answer = self
                .shared
                .pipeline
                .call_unrecorded(caller, session.clone(), &id, arguments, LIST_TIMEOUT)
                .await;
            if let Err(failure) = &answer {
                tracing::warn!("{domain} is left out of {method}: {}", failure.error.name());
            }
            (domain, answer.map(|it| it.result).unwrap_or_default())
        };
        let domains =
            self.servers_with(part).into_iter().filter(|domain| Some(domain) >= cursor.as_ref());
        let mut lists =
            stream::iter(Vec::from_iter(domains.map(list_of))).buffered(SERVERS_AT_ONCE);

        let mut page = json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"});
        let mut items = Vec::new();
        let mut bytes = 0;
        while let Some((domain, list)) = lists.next().await {
            if bytes > PAGE_BYTES {
                page["nextCursor"] = domain.into();
                break;
            }
            bytes += list.len();
            let list: Value = serde_json::from_slice(&list).unwrap_or_default();
            let sound = list[member]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it.is_object() && Item::deserialize(*it).is_ok());
            items.extend(sound.map(|item| shown(part, &domain, item.clone())));
        }
        page[member] = items.into();
        Ok(page)
    }

    /// Sends it as an ordinary call, which is logged, counted and guarded.
    async fn call(
        &self,
        part: Part,
        domain: &str,
        method: &str,
        params: Value,
    ) -> Result<Value, Failure> {
        let id = part.id_in(domain);
        if !self.shared.pipeline.routing.table.load().server_parts.contains(id.as_str()) {
            return Err(Failure::new(
                Code::SkillNotFound,
                format!("there is no server {:?} with that", clip(domain, 80)),
            ));
        }
        // These are about a client's tools, and it may send them with every request.
        let mut headers = self.headers.clone();
        for name in ["x-skill-version", "x-skill-require", "x-skill-resume", "idempotency-key"] {
            headers.remove(name);
        }
        let call = doors::begin(self.shared, "mcp", &id, &headers, self.incoming.caller.clone());
        let answer = doors::run(
            self.shared,
            call,
            &headers,
            std::future::ready(Ok(request(method, params))),
        )
        .await?;
        let mut result = Value::Object(serde_json::from_slice(&answer.result).unwrap_or_default());
        result["resultType"] = "complete".into();
        if let Some(Value::Object(meta)) = result.get_mut("_meta") {
            // To its client, the router is the server.
            meta.shift_remove("io.modelcontextprotocol/serverInfo");
        }
        Ok(result)
    }

    /// A URI with no prefix, as a tool may give one in its text, is the default server's or the only one's.
    fn owner_of<'u>(&self, uri: &'u str) -> (String, &'u str) {
        names::split_uri(uri).unwrap_or_else(|| match &self.servers_with(Part::Resources)[..] {
            [only] => (only.clone(), uri),
            _ => (names::DEFAULT_DOMAIN.into(), uri),
        })
    }

    pub(super) async fn read_resource(&self, uri: &str) -> Result<Value, ErrorData> {
        let (domain, own_uri) = self.owner_of(uri);
        let reading =
            self.call(Part::Resources, &domain, "resources/read", json!({"uri": own_uri}));
        let mut result = reading.await.map_err(|failure| {
            if failure.error == Code::SkillNotFound || failure.error.name() == RESOURCE_NOT_FOUND {
                ErrorData::resource_not_found(failure.detail.clone(), Some(json!({"uri": uri})))
            } else {
                refusal(&failure)
            }
        })?;
        for content in result["contents"].as_array_mut().into_iter().flatten() {
            names::show_uri_in(&domain, content, "uri");
        }
        // What one caller may read, another may not.
        result["cacheScope"] = "private".into();
        result["ttlMs"] = result["ttlMs"].as_u64().unwrap_or(0).into();
        Ok(result)
    }

    pub(super) async fn get_prompt(
        &self,
        name: &str,
        arguments: Value,
    ) -> Result<Value, ErrorData> {
        let (domain, own_name) = names::split_prompt(name);
        let params = json!({"name": own_name, "arguments": arguments});
        let getting = self.call(Part::Prompts, domain, "prompts/get", params);
        let mut result = getting.await.map_err(|failure| refusal(&failure))?;
        for message in result["messages"].as_array_mut().into_iter().flatten() {
            if let Some(block) = message.get_mut("content") {
                names::show_uri_in_block(domain, block);
            }
        }
        Ok(result)
    }

    /// Suggestions for an argument of a prompt or a resource template.
    pub(super) async fn complete(&self, mut params: Value) -> Result<Value, ErrorData> {
        let reference = params["ref"].clone();
        let (part, domain) = if let Some(uri) = reference["uri"].as_str() {
            let (domain, own_uri) = self.owner_of(uri);
            params["ref"]["uri"] = own_uri.into();
            (Part::Resources, domain)
        } else {
            let (domain, own_name) =
                names::split_prompt(reference["name"].as_str().unwrap_or_default());
            params["ref"]["name"] = own_name.into();
            (Part::Prompts, domain.into())
        };
        self.call(part, &domain, "completion/complete", params)
            .await
            .map_err(|failure| refusal(&failure))
    }
}

fn shown(part: Part, domain: &str, mut item: Value) -> Value {
    if part == Part::Prompts {
        item["name"] =
            names::shown_prompt(domain, item["name"].as_str().unwrap_or_default()).into();
    } else {
        names::show_uri_in(domain, &mut item, "uri");
        names::show_uri_in(domain, &mut item, "uriTemplate");
    }
    item
}
