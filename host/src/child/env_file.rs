//! An `envFile`, read as VS Code reads it: unlike in a shell, `$` stands for itself and spaces need no quotes.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use skillway_contracts::text::read_file;

const MAX_BYTES: u64 = 1 << 20;

/// A blank line, a comment or an assignment, whose quoted value may go on over further lines.
static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#"(?:"(?<double>(?s:\\.|[^"\\])*)"|'(?<single>[^']*)')[ \t]*(?:#.*)?"#;
    let bare = r#"(?<bare>[ \t]*(?:[^"' \t\n].*)?)"#;
    let assignment = format!(r"(?:export[ \t]+)?(?<name>[\w.-]+)[ \t]*=(?:[ \t]*{quoted}|{bare})");
    Regex::new(&format!(r"\A[ \t]*(?:#.*|{assignment})?(?:\n|\z)")).expect("the pattern is valid")
});

pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        format!("cannot read its envFile {}: {cause}", path.display())
    };
    if path.metadata().map_err(|error| unreadable(&error))?.len() > MAX_BYTES {
        return Err(unreadable(&format_args!("it is over {MAX_BYTES} bytes")));
    }
    read_file(path).and_then(|text| parse(&text)).map_err(|error| unreadable(&error))
}

/// An error quotes nothing, since the file holds secrets.
fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut assignments = Vec::new();
    let mut start = 0;
    while start < text.len() {
        let Some(entry) = ENTRY.captures(&text[start..]) else {
            let line = 1 + text[..start].matches('\n').count();
            return Err(format!("line {line} is not NAME=VALUE, or its quotes do not match"));
        };
        assignments.extend(entry.name("name").map(|name| (name.as_str().into(), value_in(&entry))));
        start += entry[0].len();
    }
    Ok(assignments)
}

fn value_in(assignment: &regex::Captures) -> String {
    let part = |name| assignment.name(name).map(|it| it.as_str());
    match (part("double"), part("single"), part("bare").unwrap_or_default()) {
        (Some(text), ..) => text.replace("\\n", "\n").replace("\\r", "\r").replace("\\\"", "\""),
        (_, Some(text), _) => text.into(),
        (.., text) => {
            let is_comment = |at: &usize| *at == 0 || text[..*at].ends_with([' ', '\t']);
            let comment = text.match_indices('#').map(|(at, _)| at).find(is_comment);
            text[..comment.unwrap_or(text.len())].trim().into()
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_read_as_editors_read_it() {
        let text = "\u{feff}A=two words # note\r\n# B=1\r\nexport C='p$ss#1'\r\nD = \"x\\ny\"\r\nE=a#b$c\t# note\rF=\r\n";
        let expected =
            [("A", "two words"), ("C", "p$ss#1"), ("D", "x\ny"), ("E", "a#b$c"), ("F", "")];
        assert_eq!(
            super::parse(text).unwrap(),
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }

    #[test]
    fn a_line_that_could_be_misread_is_named() {
        for mistake in ["B: 1", "set B=1", "B=\"one\nC=\"two\"", "B='one"] {
            let error = super::parse(&format!("A=1\n\n{mistake}\n")).unwrap_err();
            assert!(error.starts_with("line 3 "), "{mistake}: {error}");
        }
    }
}
