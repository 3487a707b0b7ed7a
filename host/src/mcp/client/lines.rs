//! Lines of bounded length, and the server-sent events that are made of them.

use std::time::Duration;

use skillway_proto::MAX_MESSAGE_BYTES;
use tokio::io::{self, AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::bytes::Bytes;

use super::Failure;
use super::inbox::Inbox;

/// A message's id is at its start or its end, so this much of each is kept of one that is too long.
const KEPT_OF_A_LONG_LINE: usize = 512;

pub(super) struct Lines<R> {
    reader: R,
}

impl<R: AsyncBufRead + Unpin> Lines<R> {
    pub(super) fn new(reader: R) -> Self {
        Self { reader }
    }

    async fn read_piece(&mut self, into: &mut Vec<u8>) -> io::Result<bool> {
        let limit = MAX_MESSAGE_BYTES as u64;
        let length = (&mut self.reader).take(limit).read_until(b'\n', into).await?;
        Ok(length < MAX_MESSAGE_BYTES || into.ends_with(b"\n"))
    }

    /// The next line, without its ending. One that is too long fails the request that it answers.
    pub(super) async fn next(&mut self, inbox: &Inbox) -> io::Result<Option<String>> {
        let mut line = Vec::new();
        let mut is_whole = self.read_piece(&mut line).await?;
        if is_whole {
            let text = String::from_utf8_lossy(&line);
            return Ok((!line.is_empty()).then(|| text.trim_end_matches(['\r', '\n']).into()));
        }
        while !is_whole {
            is_whole = self.read_piece(&mut line).await?;
            line.drain(KEPT_OF_A_LONG_LINE..line.len() - KEPT_OF_A_LONG_LINE);
        }
        inbox.fail_request_named_in(&String::from_utf8_lossy(&line), Failure::TooLong);
        Ok(Some(String::new()))
    }
}

pub(super) fn too_long() -> String {
    format!("it takes over {MAX_MESSAGE_BYTES} bytes")
}

/// An event stream's lines may end in CR, LF or both. This rewrites its chunks, in order, to use LF.
pub(super) fn line_feeds_only() -> impl FnMut(Bytes) -> Bytes {
    let mut follows_return = false;
    move |chunk| {
        if !follows_return && !chunk.contains(&b'\r') {
            return chunk;
        }
        let mut rewritten = Vec::with_capacity(chunk.len());
        for byte in chunk {
            match byte {
                b'\r' => rewritten.push(b'\n'),
                b'\n' if follows_return => {}
                other => rewritten.push(other),
            }
            follows_return = byte == b'\r';
        }
        rewritten.into()
    }
}

pub(super) struct Event {
    pub(super) name: String,
    pub(super) data: String,
}

pub(super) struct Events<R> {
    lines: Lines<R>,
    /// Where to go on from if the stream ends early, and how soon.
    pub(super) last_id: Option<String>,
    pub(super) retry: Option<Duration>,
}

impl<R: AsyncBufRead + Unpin> Events<R> {
    pub(super) fn new(reader: R) -> Self {
        Self { lines: Lines::new(reader), last_id: None, retry: None }
    }

    /// The next event that has data, even if the stream ends without the blank line after it.
    pub(super) async fn next(&mut self, inbox: &Inbox) -> io::Result<Option<Event>> {
        let mut event = Event { name: "message".into(), data: String::new() };
        while let Some(line) = self.lines.next(inbox).await? {
            let (field, value) =
                line.trim_start_matches('\u{feff}').split_once(':').unwrap_or((&line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match field {
                _ if line.is_empty() && !event.data.trim().is_empty() => return Ok(Some(event)),
                _ if line.is_empty() => event.name = "message".into(),
                "event" if !value.is_empty() => event.name = value.into(),
                "data" if event.data.len() > MAX_MESSAGE_BYTES => {
                    return Err(io::Error::other(too_long()));
                }
                "data" => event.data.extend([value, "\n"]),
                "id" => self.last_id = Some(value.into()),
                "retry" => self.retry = value.trim().parse().ok().map(Duration::from_millis),
                _ => {}
            }
        }
        Ok((!event.data.trim().is_empty()).then_some(event))
    }
}
