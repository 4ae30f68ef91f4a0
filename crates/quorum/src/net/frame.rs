//! The bytes of a connection: a line that names the protocol's version, then frames of JSON.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Hello;

const PROTOCOL: &[u8; 13] = b"spool quorum ";
const VERSION: &[u8; 4] = b"001\n";
const MAX_HELLO_BYTES: usize = 4096;
/// A snapshot is one frame.
pub(crate) const MAX_BODY_BYTES: usize = 512 << 20;
const HEAD_BYTES: usize = 13;
/// A node that sends nothing for this long is disconnected. A live one sends a keep-alive every second.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Hello = 0,
    KeepAlive = 1,
    Request = 2,
    Reply = 3,
}

#[derive(Debug)]
pub(crate) struct Frame {
    pub kind: Kind,
    /// Pairs a reply with its request.
    pub number: u64,
    pub body: Vec<u8>,
}

/// The kind, the number, the body's length and the body.
pub(crate) fn encode(kind: Kind, number: u64, body: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = vec![kind as u8];
    bytes.extend(number.to_be_bytes());
    bytes.resize(HEAD_BYTES, 0);
    serde_json::to_writer(&mut bytes, body)?;
    let length = bytes.len() - HEAD_BYTES;
    ensure!(length <= MAX_BODY_BYTES, "a message of {length} bytes is over the limit of {MAX_BODY_BYTES}");
    bytes[HEAD_BYTES - 4..HEAD_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(bytes)
}

pub(crate) async fn read(stream: &mut (impl AsyncRead + Unpin), max_body_bytes: usize) -> Result<Frame> {
    let head =
        async { std::io::Result::Ok((stream.read_u8().await?, stream.read_u64().await?, stream.read_u32().await?)) };
    let (kind, number, length) = timeout(SILENCE, head).await.context("it fell silent")??;
    let kinds = [Kind::Hello, Kind::KeepAlive, Kind::Request, Kind::Reply];
    let kind = kinds.into_iter().find(|known| *known as u8 == kind).context("it sent a frame of an unknown kind")?;
    ensure!(length as usize <= max_body_bytes, "it sent a frame of {length} bytes, and the limit is {max_body_bytes}");
    // The buffer grows with the bytes that arrive, not with the length that is claimed.
    let (mut body, mut rest) = (Vec::new(), stream.take(length.into()));
    while rest.limit() > 0 {
        body.reserve(rest.limit().min(1 << 20) as usize);
        let count = timeout(SILENCE, rest.read_buf(&mut body)).await.context("it fell silent")??;
        ensure!(count > 0, "it closed the connection within a frame");
    }
    Ok(Frame { kind, number, body })
}

pub(crate) async fn greet(stream: &mut (impl AsyncWrite + Unpin), hello: &Hello) -> Result<()> {
    stream.write_all(&[PROTOCOL.as_slice(), VERSION, &encode(Kind::Hello, 0, hello)?].concat()).await?;
    Ok(stream.flush().await?)
}

pub(crate) async fn read_greeting(stream: &mut (impl AsyncRead + Unpin)) -> Result<Hello> {
    let (mut protocol, mut version) = (*PROTOCOL, *VERSION);
    stream.read_exact(&mut protocol).await.context("it did not answer as a Spool controller does")?;
    ensure!(protocol == *PROTOCOL, "it does not speak Spool's quorum protocol; clients belong on a broker's listener");
    stream.read_exact(&mut version).await?;
    if version != *VERSION {
        let (theirs, ours) = (version[..3].escape_ascii(), VERSION[..3].escape_ascii());
        bail!("it speaks version {theirs} of the quorum protocol, and this Spool speaks version {ours}");
    }
    let frame = read(stream, MAX_HELLO_BYTES).await?;
    ensure!(frame.kind == Kind::Hello, "it did not introduce itself");
    Ok(serde_json::from_slice(&frame.body)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_is_read_whole_or_not_at_all() {
        let bytes = encode(Kind::Reply, 7, &"text").unwrap();
        let frame = read(&mut bytes.as_slice(), 6).await.unwrap();
        assert_eq!((frame.kind, frame.number, frame.body.as_slice()), (Kind::Reply, 7, b"\"text\"".as_slice()));
        for length in 0..bytes.len() {
            assert!(read(&mut &bytes[..length], 6).await.is_err(), "cut at {length}");
        }
        let error = read(&mut &bytes[..HEAD_BYTES], 5).await.unwrap_err();
        assert!(error.to_string().contains("the limit is 5"), "{error}");
    }

    #[tokio::test]
    async fn another_protocol_or_version_is_named() {
        for (bytes, expected) in [("GET / HTTP/1.1\r\n\r\n", "does not speak"), ("spool quorum 002\n", "version 002")] {
            let error = read_greeting(&mut bytes.as_bytes()).await.unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
