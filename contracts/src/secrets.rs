//! Keeps credentials out of contracts, which every router and caller can read.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::check::Problem;
use crate::json::escape;

/// Issuers' prefixes, each with the least length of what follows it in a real token.
const TOKEN_PREFIXES: &[(&str, usize)] = &[
    ("sk-", 32),
    ("sk_live_", 20),
    ("ghp_", 30),
    ("gho_", 30),
    ("github_pat_", 30),
    ("glpat-", 20),
    ("xoxb-", 20),
    ("xoxp-", 20),
    ("AKIA", 16),
    ("AIza", 30),
];

const PRIVATE_KEY: &str = "PRIVATE KEY-----";

/// The text of every logged call is searched, and this rules out nearly all of it in one quick pass.
static MAY_HAVE_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let marks = TOKEN_PREFIXES.iter().map(|(prefix, _)| *prefix).chain([PRIVATE_KEY]);
    Regex::new(&Vec::from_iter(marks.map(regex::escape)).join("|")).expect("it has only literals")
});

/// Endings of the header and query names that carry credentials, with separators removed.
const SECRET_NAMES: &[&str] = &[
    "authorization",
    "cookie",
    "apikey",
    "accesskey",
    "secretkey",
    "subscriptionkey",
    "authkey",
    "appid",
    "token",
    "secret",
    "password",
    "passwd",
    "signature",
    "pwd",
    "privatekey",
    "applicationkey",
    "functionskey",
    "auth",
];

/// The places that hold a credential. The messages never quote it.
pub(crate) fn find(document: &Value) -> Vec<Problem> {
    let mut places = Vec::new();
    find_tokens(document, "", &mut places);
    for (index, endpoint) in document["endpoints"].as_array().into_iter().flatten().enumerate() {
        for key in ["url", "health"] {
            if endpoint[key].as_str().is_some_and(url_has_credential) {
                places.push(format!("/endpoints/{index}/{key}"));
            }
        }
        let oauth2 = &endpoint["auth"]["oauth2"];
        if oauth2["token_url"].as_str().is_some_and(url_has_credential) {
            places.push(format!("/endpoints/{index}/auth/oauth2/token_url"));
        }
        let is_variable = |text: &str| text.starts_with("${") && !text.contains(":-");
        if oauth2.get("client_secret").is_some_and(|it| !it.as_str().is_some_and(is_variable)) {
            places.push(format!("/endpoints/{index}/auth/oauth2/client_secret"));
        }
        for (name, value) in oauth2["parameters"].as_object().into_iter().flatten() {
            if is_secret_name(name) && !value.as_str().is_some_and(is_variable) {
                places.push(format!("/endpoints/{index}/auth/oauth2/parameters/{}", escape(name)));
            }
        }
        for (name, value) in endpoint["headers"].as_object().into_iter().flatten() {
            let scheme = value
                .as_str()
                .and_then(|value| value.split_once(' '))
                .filter(|(scheme, _)| ["Bearer", "Basic"].contains(scheme));
            let is_literal = value.as_str().is_none_or(|value| !value.contains("${"));
            if (is_secret_name(name) && is_literal)
                || scheme.is_some_and(|(_, rest)| !rest.starts_with("${"))
            {
                places.push(format!("/endpoints/{index}/headers/{}", escape(name)));
            }
        }
    }
    places.sort();
    places.dedup();
    let advice = "holds a credential, and contracts are public. In an endpoint, write ${NAME} and set NAME on the worker";
    places.iter().map(|place| Problem::about(place, "the contract", advice)).collect()
}

fn find_tokens(value: &Value, path: &str, places: &mut Vec<String>) {
    match value {
        Value::String(text) if has_token(text) => places.push(path.to_owned()),
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| find_tokens(item, &format!("{path}/{index}"), places));
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| {
                find_tokens(member, &format!("{path}/{}", escape(key)), places)
            });
        }
        _ => {}
    }
}

pub(crate) fn has_token(text: &str) -> bool {
    let is_token = |word: &str| {
        let fits = |(prefix, least): &(&str, usize)| {
            word.len() >= prefix.len() + least && word.starts_with(prefix)
        };
        // Placeholders in descriptions, such as ghp_xxxx…, have no digits or say what they are.
        TOKEN_PREFIXES.iter().any(fits) && !word.contains("EXAMPLE")
    };
    MAY_HAVE_TOKEN.is_match(text)
        && ((text.len() > 120 && text.contains(PRIVATE_KEY))
            || words_with_a_digit(text).any(is_token))
}

fn words_with_a_digit(mut text: &str) -> impl Iterator<Item = &str> {
    let is_apart = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-';
    std::iter::from_fn(move || {
        let digit = text.bytes().position(|byte| byte.is_ascii_digit())?;
        let start = text[..digit].trim_end_matches(|c| !is_apart(c)).len();
        let end = text[digit..].find(is_apart).map_or(text.len(), |length| digit + length);
        let word = &text[start..end];
        text = &text[end..];
        Some(word)
    })
}

pub(crate) fn is_secret_name(name: &str) -> bool {
    // Every key of every logged call comes through here, so nothing is allocated.
    let letters = name.bytes().filter(|byte| !b"-_".contains(byte));
    let backwards = letters.rev().map(|byte| byte.to_ascii_lowercase());
    let last = backwards.clone().next();
    let is_ending = |ending: &&str| {
        ending.bytes().next_back() == last
            && backwards.clone().take(ending.len()).eq(ending.bytes().rev())
    };
    let is_whole = |word: &&str| backwards.clone().eq(word.bytes().rev());
    ["key", "sig"].iter().any(is_whole) || SECRET_NAMES.iter().any(is_ending)
}

pub(crate) fn url_has_credential(url: &str) -> bool {
    let is_literal = |value: &str| !value.is_empty() && !value.contains('{');
    // These names also have innocent uses, whose values are shorter than any key.
    let is_ordinary =
        |name: &str, value: &str| ["key", "appid"].contains(&name) && value.len() < 12;
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let user = address
        .split('/')
        .nth(2)
        .and_then(|authority| authority.rsplit_once('@'))
        .map(|parts| parts.0);
    user.is_some_and(|user| is_literal(user.split_once(':').map_or(user, |parts| parts.1)))
        || query.split('&').filter_map(|pair| pair.split_once('=')).any(|(name, value)| {
            is_secret_name(name) && is_literal(value) && !is_ordinary(name, value)
        })
}
