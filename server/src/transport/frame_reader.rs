//! Splits the bytes that a socket receives into frames.

use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use futures::future::poll_fn;
use spool_config::{Memory, Use};
use spool_runtime::yield_if_busy;

use super::Socket;
use crate::memory::{Account, Claim};

const LENGTH_BYTES: usize = 4;
/// A frame's buffer grows past this only as its bytes arrive, so a false length cannot waste much memory.
const TRUSTED_BYTES: usize = 2 << 20;
/// Before reading a frame of this size, the task yields if the shard is busy, even on a connection that was idle.
const LARGE_FRAME_BYTES: usize = 256 << 10;

/// Bytes received and not yet split into frames.
#[derive(Default)]
pub struct FrameReader {
    bytes: BytesMut,
    last_frame_bytes: usize,
    /// Whether a read has had to wait since the last frame.
    has_waited: bool,
    /// The account charged for read-ahead memory. Connections to other brokers are few, and have none.
    account: Option<Rc<Account>>,
    ahead: Option<Claim>,
}

/// What the first bytes of a frame say.
#[derive(Clone, Copy)]
pub struct Announced {
    pub bytes: usize,
    /// Meaningless in a response, or in a frame too short to hold an API key.
    pub api_key: i16,
}

impl FrameReader {
    pub fn paid_by(account: Rc<Account>) -> Self {
        Self { account: Some(account), ..Self::default() }
    }

    /// The next frame without its length, or `None` when the other end has finished.
    pub async fn next_frame(&mut self, socket: &Socket, max_bytes: usize) -> io::Result<Option<Bytes>> {
        let Some(announced) = self.announced(socket, max_bytes).await? else { return Ok(None) };
        self.take_frame(socket, announced.bytes).await
    }

    /// Waits for the start of the next frame. One past `max_bytes` gives the error `FileTooLarge`.
    pub async fn announced(&mut self, socket: &Socket, max_bytes: usize) -> io::Result<Option<Announced>> {
        loop {
            if let Some((&length, rest)) = self.bytes.split_first_chunk() {
                let length = i32::from_be_bytes(length);
                let Some(bytes) = usize::try_from(length).ok().filter(|&bytes| bytes <= max_bytes) else {
                    let reason = format!(
                        "a request has {length} bytes, and socket.request.max.bytes and spool.memory.bytes allow \
                         {max_bytes}"
                    );
                    return Err(io::Error::new(ErrorKind::FileTooLarge, reason));
                };
                let api_key = rest.first_chunk().map(|&key| i16::from_be_bytes(key));
                if api_key.is_some() || bytes < size_of::<i16>() {
                    return Ok(Some(Announced { bytes, api_key: api_key.unwrap_or(-1) }));
                }
            }
            if poll_fn(|cx| self.poll_ahead(cx, socket)).await? == 0 {
                return Ok(None);
            }
        }
    }

    /// Reads the rest of the frame that was announced.
    pub async fn take_frame(&mut self, socket: &Socket, bytes: usize) -> io::Result<Option<Bytes>> {
        if !self.has_waited || bytes >= LARGE_FRAME_BYTES {
            yield_if_busy().await;
        }
        let _transfer = socket.receiving.begin();
        while self.bytes.len() < LENGTH_BYTES + bytes {
            let wanted = (LENGTH_BYTES + bytes).min(TRUSTED_BYTES.max(2 * self.bytes.len()));
            if self.bytes.capacity() < wanted.min(TRUSTED_BYTES) || self.bytes.capacity() == self.bytes.len() {
                self.move_to_buffer_of(wanted)?;
                self.ahead = None;
            }
            if poll_fn(|cx| self.poll_fill(cx, socket)).await? == 0 {
                return Ok(None);
            }
        }
        self.has_waited = false;
        self.last_frame_bytes = bytes.max(self.last_frame_bytes / 2);
        self.bytes.advance(LENGTH_BYTES);
        let frame = self.bytes.split_to(bytes).freeze();
        self.release_if_empty();
        Ok(Some(frame))
    }

    /// Reads with room for a frame like the last, so that most take one system call.
    fn poll_ahead(&mut self, cx: &mut Context, socket: &Socket) -> Poll<io::Result<usize>> {
        if self.bytes.capacity() < Memory::FREE_BYTES {
            let mut likely = if self.last_frame_bytes < LARGE_FRAME_BYTES { self.last_frame_bytes * 5 / 4 } else { 0 };
            if let Some(account) = &self.account {
                self.ahead = account.has_plenty(Use::Optional, likely).then(|| account.overdraw(Use::Optional, likely));
                likely = self.ahead.as_ref().map_or(0, Claim::bytes);
            }
            self.move_to_buffer_of(Memory::FREE_BYTES + likely)?;
        }
        let read = self.poll_fill(cx, socket);
        self.release_if_empty();
        read
    }

    fn poll_fill(&mut self, cx: &mut Context, socket: &Socket) -> Poll<io::Result<usize>> {
        let read = socket.poll_receive(cx, &mut self.bytes);
        self.has_waited |= read.is_pending();
        read
    }

    fn move_to_buffer_of(&mut self, capacity: usize) -> io::Result<()> {
        // Running out of memory for one client's frame must cost only that client its connection.
        let mut buffer = Vec::new();
        buffer.try_reserve_exact(capacity).map_err(|_| io::Error::from(ErrorKind::OutOfMemory))?;
        buffer.extend_from_slice(&self.bytes);
        self.bytes = Bytes::from(buffer).into();
        self.bytes.reserve(capacity - self.bytes.len());
        Ok(())
    }

    /// A waiting connection holds no buffer, and does not keep its last frame alive.
    fn release_if_empty(&mut self) {
        if self.bytes.is_empty() {
            (self.bytes, self.ahead) = Default::default();
        }
    }
}
