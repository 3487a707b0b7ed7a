//! Keeping messages short and helpful, whatever they quote.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Reads a file that someone has typed. If it is not UTF-8, the error says where.
#[doc(hidden)]
pub fn read_file(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    decode(&bytes).map(String::from)
}

/// The same for a file's bytes.
#[doc(hidden)]
pub fn decode(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|error| {
        let line = 1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
        format!("line {line} is not UTF-8; save the file in that encoding")
    })
}

/// At most `limit` bytes of `text`, with an ellipsis where it was cut.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
    }
}

/// The same by characters, for what people type into a form that counts those.
pub fn clip_characters(text: &str, limit: usize) -> Cow<'_, str> {
    clip(text, text.char_indices().nth(limit).map_or(text.len(), |(bytes, _)| bytes))
}

/// `text` with every character that is unseen, or moves others, written as JSON would escape it.
pub fn revealed(text: &str) -> Cow<'_, str> {
    static UNSEEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}--[ ]]").expect("it is sound")
    });
    UNSEEN.replace_all(text, |found: &Captures| {
        found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>()
    })
}

/// Up to `count` of `known` that resemble `wanted`, closest first.
pub fn nearest<'a>(
    wanted: &str,
    known: impl IntoIterator<Item = &'a str>,
    count: usize,
) -> Vec<&'a str> {
    // Case and separators are what models get wrong most, so they cost nothing.
    let fold = |name: &str| -> String {
        name.chars().filter(|c| c.is_alphanumeric()).take(80).flat_map(char::to_lowercase).collect()
    };
    let wanted = fold(wanted);
    let likeness = |name: &str| {
        let name = fold(name);
        let overlaps =
            wanted.len().min(name.len()) >= 3 && (name.contains(&wanted) || wanted.contains(&name));
        strsim::normalized_damerau_levenshtein(&wanted, &name).max(if overlaps { 0.6 } else { 0.0 })
    };
    let mut scored: Vec<_> =
        known.into_iter().map(|name| (likeness(name), name)).filter(|s| s.0 >= 0.55).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.into_iter().take(count).map(|(_, name)| name).collect()
}

/// `items` joined by commas: the first `limit`, then how many are left.
pub fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> =
        items.by_ref().take(limit).map(|item| clip(&item.to_string(), 80).into()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_respects_characters() {
        assert_eq!(clip("订单查询", 7), "订单…");
        assert_eq!(clip("short", 5), "short");
    }

    #[test]
    fn nearest_sees_through_case_separators_and_typos() {
        let known = ["dryRun", "path", "edits"];
        assert_eq!(nearest("dry_run", known, 1), ["dryRun"]);
        assert_eq!(nearest("pth", known, 1), ["path"]);
        assert!(nearest("colour", known, 1).is_empty());
    }
}
