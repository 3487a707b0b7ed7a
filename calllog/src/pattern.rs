//! The shape of a message: its own words, with `*` for what varies.

use skillway_contracts::text::clip;

const ANY: &str = "*";

/// Words, and the single characters between them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pattern(Vec<String>);

impl Pattern {
    /// Quoted text and words with digits or slashes are values; the rest is the message's own.
    pub(crate) fn of(message: &str) -> Self {
        let message = clip(message, 400);
        let is_apart = |c: char| c.is_whitespace() || ",;:()[]{}=\"".contains(c);
        let mut words = Vec::new();
        let mut rest = &*message;
        while let Some(first) = rest.chars().next() {
            let quoted = rest
                .strip_prefix(['"', '\''])
                .map(|inner| inner.find(first).map_or(rest.len(), |end| end + 2));
            let unquoted = || rest.find(is_apart).unwrap_or(rest.len()).max(first.len_utf8());
            let (word, after) = rest.split_at(quoted.unwrap_or_else(unquoted));
            let is_value =
                quoted.is_some() || word.contains(|c: char| c.is_ascii_digit() || "/@".contains(c));
            words.push(
                if is_value {
                    ANY
                } else if first.is_whitespace() {
                    " "
                } else {
                    word
                }
                .into(),
            );
            rest = after;
        }
        Self(words)
    }

    /// One that stands for any message.
    pub(crate) fn any() -> Self {
        Self(vec![ANY.into()])
    }

    fn uncovered_places(&self, other: &Self) -> Option<Vec<usize>> {
        let is_uncovered =
            |place: &usize| self.0[*place] != ANY && self.0[*place] != other.0[*place];
        (self.0.len() == other.0.len()).then(|| (0..self.0.len()).filter(is_uncovered).collect())
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.uncovered_places(other).is_some_and(|places| places.is_empty())
    }

    /// The places in which it differs from `other`, if those are so few that both may be one message.
    pub(crate) fn slight_difference(&self, other: &Self) -> Option<Vec<usize>> {
        let words = self.0.iter().filter(|word| word.contains(char::is_alphabetic)).count();
        self.uncovered_places(other).filter(|places| places.len() == 1 || 3 * places.len() <= words)
    }

    /// Makes it stand for `other` too.
    pub(crate) fn widen(&mut self, other: &Self) {
        if let Some(places) = self.uncovered_places(other) {
            return places.into_iter().for_each(|place| self.0[place] = ANY.into());
        }
        let shared = self
            .0
            .iter()
            .zip(&other.0)
            .take_while(|(own, others)| own == others && *own != ANY)
            .count();
        self.0.truncate(shared);
        self.0.push(ANY.into());
    }

    pub(crate) fn text(&self) -> String {
        clip(&self.0.concat(), 160).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_out_of_a_message() {
        let text = |message| Pattern::of(message).text();
        assert_eq!(
            text("date must be YYYY-MM-DD; got \"明天 早上\""),
            "date must be YYYY-MM-DD; got *"
        );
        assert_eq!(
            text("can't open /srv/a.txt for 'ann' (order A17)"),
            "can't open * for * (order *)"
        );
    }

    #[test]
    fn widening_keeps_what_messages_share() {
        let mut pattern = Pattern::of("no symbol ACME here");
        pattern.widen(&Pattern::of("no symbol KOYO here"));
        assert_eq!(pattern.text(), "no symbol * here");
        pattern.widen(&Pattern::of("no symbol Acme Corp here"));
        assert_eq!(pattern.text(), "no symbol *");
    }
}
