//! A stub for one source of an HTTP skill: a server on loopback, and a copy of the contract that points at it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Failure, Running};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

pub(super) fn check(answer: &Answer) -> Result<(), &'static str> {
    let has_response =
        answer.status.is_some() || answer.body.is_some() || !answer.headers.is_empty();
    let is_a_skills = answer.result.is_some() || answer.error.is_some() || answer.detail.is_some();
    if is_a_skills || (has_response && answer.fail.is_some()) {
        return Err("an endpoint answers with status, headers and body, or has fail");
    }
    if answer.status.is_some_and(|status| !(200..600).contains(&status)) {
        return Err("status must be from 200 to 599");
    }
    response_of(answer).map(drop).map_err(|_| "a header holds characters that HTTP does not allow")
}

/// Keeps its port until it is dropped.
pub(crate) struct Server {
    address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// With no stub, or one that is down, it refuses every connection.
    pub(crate) fn start(running: Option<Arc<Running>>) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let address = socket.local_addr()?;
        let task = match running.filter(|it| !it.stub.is_down()) {
            Some(running) => tokio::spawn(serve(socket.listen(128)?, running)),
            None => tokio::spawn(async move {
                let _bound = socket;
                std::future::pending().await
            }),
        };
        Ok(Self { address, _task: AbortOnDropHandle::new(task) })
    }

    /// Makes `endpoint` ask this server for the same path, with no need of a variable or a token.
    pub(crate) fn take_over(&self, endpoint: &mut Value) {
        let url = endpoint["url"].as_str().unwrap_or_default();
        let url = format!("http://{}{}", self.address, with_defaults(path_of(url)));
        endpoint["url"] = url.into();
        let Some(keys) = endpoint.as_object_mut() else { return };
        keys.retain(|key, _| key != "auth" && key != "health");
        if let Some(Value::Object(headers)) = keys.get_mut("headers") {
            headers.retain(|_, value| !value.as_str().is_some_and(|text| text.contains("${")));
        }
    }
}

/// What follows the host, or the variable that stands for it.
fn path_of(url: &str) -> &str {
    let after_variable = url.strip_prefix("${").and_then(|rest| rest.split_once('}'));
    let rest = after_variable.or_else(|| url.split_once("://")).map_or(url, |(_, rest)| rest);
    rest.find(['/', '?']).map_or("", |start| &rest[start..])
}

fn with_defaults(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut rewritten = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
        let default = if name.contains(":-") { "" } else { ":-stub" };
        rewritten += &format!("${{{name}{default}}}{rest}");
    }
    rewritten
}

async fn serve(listener: TcpListener, running: Arc<Running>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let running = running.clone();
        let service = service_fn(move |request| respond(running.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// A name that is repeated gets a list.
fn by_name<'a>(pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>) -> Value {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in pairs {
        lists.entry(name).or_default().push(value);
    }
    let as_json =
        |values: Vec<Cow<str>>| if let [only] = &values[..] { json!(only) } else { json!(values) };
    lists.into_iter().map(|(name, values)| (name, as_json(values))).collect()
}

/// An error breaks the connection.
async fn respond(
    running: Arc<Running>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, AnyError> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes())));
    let received = json!({
        "method": head.method.as_str(),
        "path": head.uri.path(),
        "query": by_name(pairs),
        "headers": by_name(headers),
        "body": serde_json::from_slice::<Value>(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into()),
    });
    let answer = running.answer_to(received).await;
    match answer.fail {
        Some(Failure::Hang) => std::future::pending().await,
        Some(_) => Err("as its stub says".into()),
        None => Ok(response_of(&answer)?),
    }
}

/// A body is JSON, unless it is a string and the stub gives a `Content-Type` of its own.
fn response_of(answer: &Answer) -> http::Result<Response<Full<Bytes>>> {
    let mut response = Response::builder().status(answer.status.unwrap_or(200));
    for (name, value) in &answer.headers {
        response = response.header(name, value);
    }
    let has_own_type = answer.headers.keys().any(|name| CONTENT_TYPE == name.as_str());
    if !has_own_type {
        response = response.header(CONTENT_TYPE, "application/json");
    }
    let body = match &answer.body {
        None => String::new(),
        Some(Value::String(text)) if has_own_type => text.clone(),
        Some(json) => json.to_string(),
    };
    response.body(body.into())
}
