//! An `envFile`, read as VS Code reads it: unlike in a shell, `$` stands for itself and spaces need no quotes.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

const MAX_BYTES: u64 = 1 << 20;

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let value = r#""(?<double>(?:\\.|[^"\\])*)"|'(?<single>[^']*)'|(?<bare>[^\r\n]*)"#;
    Regex::new(&format!(r"(?m)^[ \t]*(?:export[ \t]+)?(?<name>[\w.-]+)[ \t]*=[ \t]*(?:{value})"))
        .expect("the pattern is valid")
});

pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        format!("cannot read its envFile {}: {cause}", path.display())
    };
    if path.metadata().map_err(|error| unreadable(&error))?.len() > MAX_BYTES {
        return Err(unreadable(&format_args!("it is over {MAX_BYTES} bytes")));
    }
    Ok(parse(&std::fs::read_to_string(path).map_err(|error| unreadable(&error))?))
}

fn parse(text: &str) -> Vec<(String, String)> {
    let assignment = |found: regex::Captures| {
        let part = |name| found.name(name).map(|it| it.as_str());
        let value = match (part("double"), part("single"), part("bare").unwrap_or_default()) {
            (Some(text), ..) => {
                text.replace("\\n", "\n").replace("\\r", "\r").replace("\\\"", "\"")
            }
            (_, Some(text), _) => text.into(),
            (.., text) => format!(" {text}").split(" #").next().unwrap_or_default().trim().into(),
        };
        (found["name"].to_owned(), value)
    };
    ASSIGNMENT.captures_iter(text.trim_start_matches('\u{feff}')).map(assignment).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_read_as_editors_read_it() {
        let text = "\u{feff}A=two words # note\r\n# B=1\r\nexport C='p$ss#1'\r\nD = \"x\\ny\"\r\nE=a#b$c\r\nF=\r\n";
        let expected =
            [("A", "two words"), ("C", "p$ss#1"), ("D", "x\ny"), ("E", "a#b$c"), ("F", "")];
        assert_eq!(
            super::parse(text),
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }
}
