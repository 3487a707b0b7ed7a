//! Fills `${NAME}` from the environment, once, and `{name}` from each call's arguments.

use indexmap::IndexMap;
use serde_json::value::RawValue;
use skillway_contracts::json::Members;
use skillway_contracts::model::{Place, Placement, Style};
use url::{Url, form_urlencoded};

use super::values::{pairs, plain, texts};
use crate::environment::{Secrets, encode, is_unset_credential};

/// A URL with holes for arguments.
pub(super) struct UrlTemplate {
    start: String,
    /// Each argument's name, and the text after it.
    holes: Vec<(String, String)>,
    /// The names in its query as it was written, which no argument may set.
    pub(super) fixed_names: Vec<String>,
}

impl UrlTemplate {
    pub(super) fn new(written: &str, secrets: &mut Secrets) -> Result<Self, String> {
        let query = written.split_once('?').map_or("", |(_, query)| query);
        let pairs = form_urlencoded::parse(query.as_bytes());
        let fixed_names = pairs.map(|(name, _)| name.into()).collect();
        let written = without_unset_pairs(written);
        let mut text = written.as_str();
        let mut template = Self { start: String::new(), holes: Vec::new(), fixed_names };
        let mut in_query = false;
        loop {
            let literal = template.holes.last_mut().map_or(&mut template.start, |hole| &mut hole.1);
            let Some((before, name, after)) =
                text.split_once('{').and_then(|(a, b)| b.split_once('}').map(|(b, c)| (a, b, c)))
            else {
                *literal += text;
                break;
            };
            in_query |= before.contains('?');
            *literal += before.strip_suffix('$').unwrap_or(before);
            match before.ends_with('$') {
                true if in_query => *literal += &encode(&secrets.get(name)?),
                true => *literal += &secrets.get(name)?,
                false => template.holes.push((name.into(), String::new())),
            }
            text = after;
        }
        let origin = |filler: &str| {
            Url::parse(&format!("{}{filler}", template.start)).ok().map(|url| url.origin())
        };
        if !Url::parse(&template.start).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(
                "its url is not an http:// or https:// URL once variables are filled in".into()
            );
        }
        if !template.holes.is_empty() && origin("") != origin("1") {
            return Err("its url would let an argument choose the host".into());
        }
        Ok(template)
    }

    pub(super) fn takes(&self, argument: &str) -> bool {
        self.holes.iter().any(|(name, _)| name == argument)
    }

    pub(super) fn origin(&self) -> Option<url::Origin> {
        Url::parse(&self.start).ok().map(|url| url.origin())
    }

    /// The URL, with the arguments that it used taken out of `arguments`.
    pub(super) fn render(
        &self,
        arguments: &mut Members,
        placements: &IndexMap<String, Placement>,
    ) -> Result<Url, String> {
        let mut url = self.start.clone();
        for (name, after) in &self.holes {
            url += &filling(
                name,
                arguments.get(name).copied(),
                placements.get(name),
                !url.contains('?'),
            )?;
            url += after;
        }
        arguments.retain(|name, _| !self.takes(name));
        Url::parse(&url).map_err(|error| format!("the arguments do not make a URL: {error}"))
    }
}

/// `url` without the pairs of its query that need an optional variable which is not set.
fn without_unset_pairs(url: &str) -> String {
    let Some((address, query)) = url.split_once('?') else { return url.into() };
    let pairs: Vec<&str> = query.split('&').filter(|pair| !is_unset_credential(pair)).collect();
    if pairs.is_empty() { address.into() } else { format!("{address}?{}", pairs.join("&")) }
}

/// The text for a hole, escaped.
fn filling(
    name: &str,
    value: Option<&RawValue>,
    placement: Option<&Placement>,
    is_in_path: bool,
) -> Result<String, String> {
    let missing = || format!("{name} is required");
    let value = value.ok_or_else(missing)?;
    let (pieces, joiner) = match placement.filter(|it| it.place == Place::Path) {
        None => (Vec::from_iter(plain(value)), ""),
        Some(Placement { style: Some(Style::Segments), .. }) => (
            plain(value)
                .ok_or_else(missing)?
                .trim_matches('/')
                .split('/')
                .map(String::from)
                .collect(),
            "/",
        ),
        Some(spread @ Placement { style: Some(Style::Spread), separator, .. })
            if value.get().starts_with('{') =>
        {
            let escaped =
                |(key, text): &(String, String)| format!("{}={}", encode(key), encode(text));
            let members = Vec::from_iter(pairs(name, value, Some(spread)).iter().map(escaped));
            if members.is_empty() {
                return Err(missing());
            }
            return Ok(members.join(separator.as_deref().unwrap_or(",")));
        }
        Some(Placement { style, separator, .. }) => {
            (texts(value, *style, None), separator.as_deref().unwrap_or(","))
        }
    };
    if pieces.is_empty() {
        return Err(missing());
    }
    // No escaping keeps these from changing which resource the path names.
    if let Some(piece) =
        pieces.iter().find(|piece| is_in_path && matches!(piece.as_str(), "" | "." | ".."))
    {
        return Err(format!("{name} must not be {piece:?}"));
    }
    Ok(Vec::from_iter(pieces.iter().map(|piece| encode(piece))).join(joiner))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(template: &str, arguments: &str) -> Result<String, String> {
        let mut arguments = serde_json::from_str(arguments).unwrap();
        let url = UrlTemplate::new(template, &mut Secrets::default())?
            .render(&mut arguments, &IndexMap::new())?;
        Ok(url.into())
    }

    #[test]
    fn each_argument_stays_in_its_place() {
        let arguments = r#"{"id": "a/b c?", "n": 123456789012345678901234567890}"#;
        assert_eq!(
            render("http://h/orders/{id}/{n}?v=1", arguments).unwrap(),
            "http://h/orders/a%2Fb%20c%3F/123456789012345678901234567890?v=1"
        );
    }

    #[test]
    fn an_argument_cannot_climb_or_move_the_request() {
        assert!(
            render("http://h/orders/{id}", r#"{"id": ".."}"#).unwrap_err().contains("must not be")
        );
        assert!(render("http://h{rest}", "{}").unwrap_err().contains("choose the host"));
        assert_eq!(
            render("http://h/{id}", r#"{"id": "${HOME}"}"#).unwrap(),
            "http://h/%24%7BHOME%7D"
        );
    }

    #[test]
    fn a_missing_variable_is_named() {
        assert!(
            render("${SKILLWAY_NEVER_SET}/a", "{}")
                .unwrap_err()
                .contains("SKILLWAY_NEVER_SET is not set")
        );
    }
}
