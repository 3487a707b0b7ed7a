//! The text that a template gives. It is refused as soon as it is too long, and long integers keep their digits.

use std::collections::HashMap;
use std::io::{self, Write};

use jsonc_parser::Scanner;
use jsonc_parser::tokens::Token;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Error, Number, Value};

use crate::Scope;

/// No arguments and no result may be longer.
const MAX_BYTES: usize = 16 << 20;

/// The text of each number that reading may have rounded, by the address of its value.
type Digits<'a> = HashMap<*const Number, &'a str>;

pub(super) struct Output<'a> {
    scope: &'a Scope<'a>,
    text: Vec<u8>,
    /// Finding them costs a pass over the data, so that is kept for when digits are at stake.
    digits: Option<Digits<'a>>,
}

fn may_be_rounded(number: &Number) -> bool {
    number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= 9e15)
}

/// Objects keep their order, so the numbers of `value` come in the order of the text's.
fn pair_numbers<'a>(
    value: &Value,
    texts: &mut impl Iterator<Item = &'a str>,
    digits: &mut Digits<'a>,
) {
    match value {
        Value::Number(number) => {
            let text = texts.next().filter(|_| may_be_rounded(number));
            digits.extend(text.map(|text| (std::ptr::from_ref(number), text)));
        }
        Value::Array(items) => items.iter().for_each(|item| pair_numbers(item, texts, digits)),
        Value::Object(members) => members.values().for_each(|it| pair_numbers(it, texts, digits)),
        _ => {}
    }
}

fn digits_in<'a>(scope: &Scope<'a>) -> Digits<'a> {
    let mut scanner = Scanner::new(scope.text.get(), &Default::default());
    let tokens = std::iter::from_fn(|| scanner.scan().ok()?);
    let mut texts = tokens.filter_map(|token| match token {
        Token::Number(text) => Some(text),
        _ => None,
    });
    let mut digits = Digits::new();
    pair_numbers(&scope.data, &mut texts, &mut digits);
    digits
}

impl<'a> Output<'a> {
    pub(super) fn new(scope: &'a Scope<'a>) -> Self {
        Self { scope, text: Vec::new(), digits: None }
    }

    pub(super) fn finish(self) -> Result<Box<RawValue>, Error> {
        RawValue::from_string(String::from_utf8(self.text).map_err(Error::custom)?)
    }

    pub(super) fn punctuation(&mut self, mark: u8) -> Result<(), Error> {
        self.write_all(&[mark]).map_err(Error::io)
    }

    /// Puts a comma before the next item or member, unless it is the first.
    pub(super) fn separate(&mut self) -> Result<(), Error> {
        match self.text.last() {
            Some(b'[' | b'{') => Ok(()),
            _ => self.punctuation(b','),
        }
    }

    pub(super) fn key(&mut self, key: &str) -> Result<(), Error> {
        self.separate()?;
        serde_json::to_writer(&mut *self, key)?;
        self.punctuation(b':')
    }

    pub(super) fn list<'v>(
        &mut self,
        items: impl IntoIterator<Item = &'v Value>,
    ) -> Result<(), Error> {
        self.punctuation(b'[')?;
        for item in items {
            self.separate()?;
            self.value(item)?;
        }
        self.punctuation(b']')
    }

    pub(super) fn value(&mut self, value: &Value) -> Result<(), Error> {
        match value {
            Value::Array(items) => self.list(items),
            Value::Object(members) => {
                self.punctuation(b'{')?;
                for (key, member) in members {
                    self.key(key)?;
                    self.value(member)?;
                }
                self.punctuation(b'}')
            }
            Value::Number(number) if let Some(text) = self.digits_of(number) => {
                self.write_all(text.as_bytes()).map_err(Error::io)
            }
            scalar => serde_json::to_writer(self, scalar),
        }
    }

    fn digits_of(&mut self, number: &Number) -> Option<&'a str> {
        if !may_be_rounded(number) {
            return None;
        }
        let digits = self.digits.get_or_insert_with(|| digits_in(self.scope));
        digits.get(&std::ptr::from_ref(number)).copied()
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.text.len() + bytes.len() > MAX_BYTES {
            return Err(io::Error::other(format!("the template gives over {MAX_BYTES} bytes")));
        }
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
