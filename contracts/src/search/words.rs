//! Text into the terms that search compares.

use rust_stemmers::{Algorithm, Stemmer};

/// English words that say nothing about a subject, those of asking politely among them.
const STOP_WORDS: &str = "a about also am an and any are as at be been but by can could d did do does for from had has have he help her \
    here hey hi his how i if in into is it its just kindly know let like ll m may me might much must my need needs of on or our please re s \
    shall she should so some t tell than thank thanks that the their them then there these they this those to us ve want was we were what \
    when where which while who whom why will with would you your";

fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{e00}'..='\u{e7f}')
}

/// Splits at punctuation, at changes of case or script, and around numbers.
fn pieces(text: &str) -> Vec<Vec<char>> {
    let chars: Vec<char> = text.chars().collect();
    let mut pieces: Vec<Vec<char>> = Vec::new();
    for (index, &c) in chars.iter().enumerate().filter(|(_, c)| c.is_alphanumeric()) {
        let (before, after) = (
            index.checked_sub(1).map_or(' ', |index| chars[index]),
            chars.get(index + 1).copied().unwrap_or(' '),
        );
        let starts_word =
            c.is_uppercase() && (before.is_lowercase() || (after.is_lowercase() && after != 's'));
        let is_same_kind = before.is_alphanumeric()
            && before.is_numeric() == c.is_numeric()
            && is_unspaced(before) == is_unspaced(c);
        match pieces.last_mut().filter(|_| is_same_kind && !starts_word) {
            Some(piece) => piece.push(c),
            None => pieces.push(vec![c]),
        }
    }
    pieces
}

/// Stems for English. For scripts without spaces, each character and each pair of them.
pub(super) fn terms(text: &str) -> Vec<String> {
    static STOPS: std::sync::LazyLock<std::collections::HashSet<&str>> =
        std::sync::LazyLock::new(|| STOP_WORDS.split_whitespace().collect());
    let (stemmer, mut terms) = (Stemmer::create(Algorithm::English), Vec::new());
    for piece in pieces(text) {
        if is_unspaced(piece[0]) {
            terms.extend(piece.chunks(1).chain(piece.windows(2)).map(String::from_iter));
            continue;
        }
        let word = String::from_iter(&piece).to_lowercase();
        // A number in a request is an argument, and says nothing about which skill takes it.
        if !piece[0].is_numeric() && !STOPS.contains(word.as_str()) {
            terms.push(stemmer.stem(&word).into_owned());
        }
    }
    terms
}

/// `getOrder_v2` as `get order v`.
pub(super) fn spelled_out(name: &str) -> String {
    let words = pieces(name).into_iter().filter(|piece| !piece[0].is_numeric());
    words.map(|piece| String::from_iter(piece).to_lowercase()).collect::<Vec<_>>().join(" ")
}
