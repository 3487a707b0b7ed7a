//! Reading all pages of one of a server's lists.

use std::collections::HashSet;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use skillway_contracts::json::Members;
use skillway_contracts::wrapped::listed_by;

use super::client::{Client, Failure, METHOD_NOT_FOUND, Request};

const MAX_PAGES: usize = 100;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct List {
    /// Each is read by itself, so that an odd one costs no other.
    pub(super) items: Vec<Box<RawValue>>,
    /// Why there may be more.
    pub(super) cut_short: Option<String>,
}

/// A server that lacks the method has nothing to list. `params` go with the request for each page.
pub(super) async fn read(
    client: &Client,
    method: &str,
    mut params: Map<String, Value>,
) -> Result<List, Failure> {
    let member = listed_by(method).unwrap_or_default();
    let mut list = List::default();
    let mut cursors = HashSet::new();
    let mut bytes = 0;
    for _ in 0..MAX_PAGES {
        let result = match client.request(&Request::new(method, params.clone().into())).await {
            Err(Failure::Refused { code: METHOD_NOT_FOUND, .. }) => return Ok(list),
            // Some servers end a list with an empty cursor, and then refuse it.
            Err(Failure::Refused { .. }) if cursors.contains("\"\"") => return Ok(list),
            answer => answer?,
        };
        let unreadable = |_| Failure::Unreadable(format!("it has no list of {member}"));
        let page: Members = serde_json::from_str(result.get()).map_err(unreadable)?;
        let items: Option<Vec<Box<RawValue>>> =
            serde_json::from_str(page.get(member).map_or("null", |it| it.get()))
                .map_err(unreadable)?;
        let known: HashSet<&str> = list.items.iter().map(|item| item.get()).collect();
        let new: Vec<_> =
            items.into_iter().flatten().filter(|item| !known.contains(item.get())).collect();
        bytes += new.iter().map(|item| item.get().len()).sum::<usize>();
        if bytes > MAX_BYTES {
            list.cut_short = Some(format!("its list of {member} takes over {MAX_BYTES} bytes"));
            return Ok(list);
        }
        list.items.extend(new);
        // A cursor that has come before leads nowhere new.
        match page
            .get("nextCursor")
            .filter(|it| it.get() != "null" && cursors.insert(it.get().to_owned()))
        {
            Some(cursor) => params.insert("cursor".into(), json!(cursor)),
            None => return Ok(list),
        };
    }
    list.cut_short = Some(format!("its list of {member} does not end after {MAX_PAGES} pages"));
    Ok(list)
}
