//! Gathers what a connection writes in one turn into one system call.
//!
//! h2 flushes after every frame of 256 bytes or more, and the kernel's work for each flush would be a
//! third of the cost of a call.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Past this, a write waits for the socket.
const MAX_BYTES: usize = 128 << 10;
/// A write this large is worth a system call of its own.
const LARGE_BYTES: usize = 32 << 10;

/// A socket on which flushing does nothing. What uses it must run inside [`CoalescingSocket::drive`].
pub struct CoalescingSocket<S>(Arc<Mutex<Inner<S>>>);

struct Inner<S> {
    socket: S,
    gathered: BytesMut,
    /// Kept for the next write, since nobody was there to hear of it.
    failure: Option<io::ErrorKind>,
    /// A clone of [`STALLED`], while bytes wait for the other end to read.
    stall: Option<Arc<()>>,
}

static STALLED: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

/// Whether ending the process now would lose nothing that has been written.
pub fn is_everything_sent() -> bool {
    Arc::strong_count(&STALLED) == 1
}

impl<S: AsyncWrite + Unpin> Inner<S> {
    fn check(&self) -> io::Result<()> {
        self.failure.map_or(Ok(()), |kind| Err(kind.into()))
    }

    fn poll_drain(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.check()?;
        while !self.gathered.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.gathered))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.gathered.advance(written),
            }
        }
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    /// Sends `parts` uncopied, in one system call with whatever has gathered before them.
    fn poll_write_through(
        &mut self,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        while !self.gathered.is_empty() {
            let all = [&[IoSlice::new(&self.gathered)], parts].concat();
            let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(cx, &all))?;
            let of_parts = written.saturating_sub(self.gathered.len());
            self.gathered.advance(written - of_parts);
            if of_parts > 0 || written == 0 {
                return Poll::Ready(Ok(of_parts));
            }
        }
        Pin::new(&mut self.socket).poll_write_vectored(cx, parts)
    }
}

impl<S: AsyncWrite + Unpin> CoalescingSocket<S> {
    /// Two handles to `socket`: one for the protocol, and one to drive it with.
    pub fn pair(socket: S) -> (Self, Self) {
        let inner = Inner { socket, gathered: BytesMut::new(), failure: None, stall: None };
        let inner = Arc::new(Mutex::new(inner));
        (Self(inner.clone()), Self(inner))
    }

    /// Runs `connection`, and sends what it has written whenever it pauses.
    pub async fn drive<F: Future>(&self, connection: F) -> F::Output {
        let mut connection = pin!(connection);
        std::future::poll_fn(|cx| {
            let outcome = connection.as_mut().poll(cx);
            let mut inner = self.0.lock();
            let drained = inner.poll_drain(cx);
            inner.stall = drained.is_pending().then(|| STALLED.clone());
            if let Poll::Ready(drained) = drained {
                // An idle connection holds no buffer.
                inner.gathered = BytesMut::new();
                inner.failure = drained.err().map(|error| error.kind());
            }
            outcome
        })
        .await
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CoalescingSocket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().socket).poll_read(cx, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for CoalescingSocket<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let inner = &mut *self.0.lock();
        let length = parts.iter().map(|part| part.len()).sum();
        inner.check()?;
        if length >= LARGE_BYTES {
            return inner.poll_write_through(cx, parts);
        }
        if inner.gathered.len() + length > MAX_BYTES {
            ready!(inner.poll_drain(cx))?;
        }
        if inner.gathered.capacity() - inner.gathered.len() < length {
            // In two steps at most, since growing copies what has gathered.
            let size = if inner.gathered.is_empty() { LARGE_BYTES } else { MAX_BYTES };
            inner.gathered.reserve(size - inner.gathered.len());
        }
        for part in parts {
            inner.gathered.extend_from_slice(part);
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let inner = &mut *self.0.lock();
        ready!(inner.poll_drain(cx))?;
        Pin::new(&mut inner.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn writes_leave_together_when_the_connection_pauses() {
        let (near, mut far) = duplex(100);
        let (mut socket, coalescer) = CoalescingSocket::pair(near);
        let mut read = [0; 8];
        coalescer
            .drive(async {
                for part in [b"ab", b"cd"] {
                    socket.write_all(part).await.unwrap();
                    socket.flush().await.unwrap();
                }
                assert!(far.read(&mut read).now_or_never().is_none());
                assert_eq!(far.read(&mut read).await.unwrap(), 4);
            })
            .await;
    }

    #[tokio::test]
    async fn unread_bytes_are_known_of_and_a_failure_reaches_the_next_write() {
        let (near, far) = duplex(1);
        let (mut socket, coalescer) = CoalescingSocket::pair(near);
        coalescer.drive(socket.write_all(b"ab")).await.unwrap();
        assert!(!is_everything_sent());
        drop(far);
        coalescer.drive(async {}).await;
        assert_eq!(socket.write(b"c").await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }

    #[tokio::test]
    async fn a_slow_reader_gets_every_byte_in_order() {
        let (near, mut far) = duplex(1000);
        let (mut socket, coalescer) = CoalescingSocket::pair(near);
        let mut random = fastrand::Rng::with_seed(1);
        let parts: Vec<_> = (0..100).map(|n| vec![n; random.usize(..LARGE_BYTES + 5000)]).collect();
        let writing = coalescer.drive(async {
            for part in &parts {
                socket.write_all(part).await.unwrap();
                assert!(socket.0.lock().gathered.len() <= MAX_BYTES);
            }
            socket.shutdown().await.unwrap();
        });
        let mut read = Vec::new();
        tokio::join!(writing, far.read_to_end(&mut read)).1.unwrap();
        assert!(read == parts.concat());
    }
}
