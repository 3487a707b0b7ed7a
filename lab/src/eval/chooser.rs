//! Whatever picks a skill for a user's words: a model, or Skillway's own search.

use std::time::Duration;

use serde_json::{Value, json};
use skillway_contracts::Contract;
use skillway_contracts::search::Index;
use skillway_contracts::text::clip;
use skillway_contracts::views::{self, Provider};

use crate::{Error, is_named, items};

const INSTRUCTION: &str = "Call a tool if one fits the request. If a tool needs something that the user has not said, ask for it. If no tool fits, answer without one.";
const TIMEOUT: Duration = Duration::from_secs(300);
const TRIES: u32 = 4;

/// An OpenAI-compatible endpoint.
#[derive(Clone)]
pub struct Model {
    url: reqwest::Url,
    pub(super) name: String,
    key: Option<String>,
    http: reqwest::Client,
}

/// The skills on offer.
pub(super) struct Catalog {
    pub(super) contracts: Vec<Contract>,
    index: Index,
}

#[derive(Clone)]
pub(super) enum Pick {
    /// The arguments are `None` where search chose, which makes none.
    Skill {
        name: String,
        arguments: Option<String>,
    },
    Words(String),
    /// The endpoint could make nothing of what the model said.
    Unusable(String),
}

impl Catalog {
    pub(super) fn new(contracts: Vec<Contract>) -> Self {
        let mut index = Index::default();
        contracts.iter().for_each(|contract| index.insert(contract.id(), &contract.to_value()));
        Self { contracts, index }
    }

    pub(super) fn find(&self, name: &str) -> Option<&Contract> {
        self.contracts.iter().find(|contract| is_named(contract, name))
    }

    fn best(&self, words: &str, limit: usize) -> Vec<&Contract> {
        self.index
            .search(words, limit, |_| true)
            .iter()
            .filter_map(|(id, _)| self.find(id.as_str()))
            .collect()
    }

    pub(super) fn search(&self, words: &str) -> Pick {
        self.best(words, 1).first().map_or(Pick::Words(String::new()), |it| Pick::Skill {
            name: it.id().to_string(),
            arguments: None,
        })
    }

    /// All of them, or if they are more than `limit`, those that search finds.
    pub(super) fn tools(&self, words: &str, limit: usize) -> Vec<Value> {
        let offered = if self.contracts.len() <= limit {
            self.contracts.iter().collect()
        } else {
            self.best(words, limit)
        };
        offered
            .into_iter()
            .filter_map(|contract| views::tool(contract, Provider::OpenAi, false).ok())
            .collect()
    }
}

impl Model {
    /// `url` is the base, such as `http://127.0.0.1:8080/v1`.
    pub fn new(url: &str, name: &str, key: Option<String>) -> Result<Self, Error> {
        let mut url =
            reqwest::Url::parse(url).ok().filter(|url| url.has_host()).ok_or_else(|| {
                "the endpoint must be a URL, such as http://127.0.0.1:8080/v1".to_owned()
            })?;
        url.set_path(&format!(
            "{}/chat/completions",
            url.path().trim_end_matches('/').trim_end_matches("/chat/completions")
        ));
        let mut http =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self {
            url,
            name: name.into(),
            key,
            http: http.build().map_err(|error| error.to_string())?,
        })
    }

    pub(super) fn opening(words: &str) -> Vec<Value> {
        vec![
            json!({"role": "system", "content": INSTRUCTION}),
            json!({"role": "user", "content": words}),
        ]
    }

    /// Adds the model's answer to `messages`.
    pub(super) async fn ask(
        &self,
        messages: &mut Vec<Value>,
        tools: &[Value],
    ) -> Result<Pick, Error> {
        let mut body = json!({"model": self.name, "messages": messages, "temperature": 0});
        if !tools.is_empty() {
            body["tools"] = tools.into();
        }
        let failed =
            |error: reqwest::Error| format!("the model's endpoint failed: {}", error.without_url());
        for tried in 1.. {
            let request = self
                .http
                .post(self.url.clone())
                .header("content-type", "application/json")
                .body(body.to_string());
            let response = self
                .key
                .iter()
                .fold(request, |request, key| request.bearer_auth(key))
                .send()
                .await
                .map_err(failed)?;
            let (status, text) = (response.status(), response.text().await.map_err(failed)?);
            if let Some(message) = serde_json::from_str::<Value>(&text)
                .ok()
                .and_then(|mut reply| reply.pointer_mut("/choices/0/message").map(Value::take))
                .filter(Value::is_object)
            {
                return Ok(take(message, messages));
            }
            match status.as_u16() {
                // Some models take no temperature but their own.
                400 if text.contains("temperature")
                    && body
                        .as_object_mut()
                        .and_then(|keys| keys.shift_remove("temperature"))
                        .is_some() => {}
                500 if tried == 1 => {}
                429 | 501.. if tried < TRIES => {
                    tokio::time::sleep(Duration::from_millis(500) * 2u32.pow(tried)).await
                }
                code => {
                    let text =
                        self.key.iter().fold(text, |text, key| text.replace(key, "[hidden]"));
                    let said =
                        format!("the model's endpoint answered {status}: {}", clip(&text, 300));
                    // Servers answer so when the model calls a tool that is not there, or garbles a call.
                    return if [400, 422, 500].contains(&code) {
                        Ok(Pick::Unusable(said))
                    } else {
                        Err(said.into())
                    };
                }
            }
        }
        Err(Error::Setup("the model's endpoint never answered".into()))
    }
}

/// Only the first call counts, and only that stays in the conversation.
fn take(mut message: Value, messages: &mut Vec<Value>) -> Pick {
    let call = items(&message["tool_calls"]).first().cloned();
    let pick = call.as_ref().map_or_else(
        || Pick::Words(message["content"].as_str().unwrap_or_default().into()),
        |call| {
            let (name, arguments) = (
                call["function"]["name"].as_str().unwrap_or_default().into(),
                &call["function"]["arguments"],
            );
            Pick::Skill {
                name,
                arguments: Some(
                    arguments.as_str().map_or_else(|| arguments.to_string(), String::from),
                ),
            }
        },
    );
    if let Some(call) = call {
        message["tool_calls"] = json!([call]);
    }
    messages.push(message);
    pick
}
