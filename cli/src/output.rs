//! Printing. Workers and contracts supply much of the text, so none of it may steer the terminal.

use std::fmt::Display;
use std::io::Write;

use serde_json::Value;

fn harmless(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// A line on standard output. A reader that has left, as `head` does, is no error.
pub(crate) fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", harmless(text));
}

/// A line on standard error.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", harmless(text));
}

/// JSON for a program to read, exactly as it is.
pub(crate) fn data(json: impl Display) {
    let _ = writeln!(std::io::stdout(), "{json}");
}

/// A string without its quotes, nothing for null, and any other value as JSON.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// The items of an array, or none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `1 skill`, `2 skills`.
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Nothing for `None`.
pub(crate) fn or_blank(value: &Option<impl Display>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

/// The word for a variant, as the router's JSON has it.
pub(crate) fn word(variant: impl serde::Serialize) -> String {
    plain(&serde_json::json!(variant))
}

/// Columns, with no rules between them.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    say(table.trim_fmt());
}
