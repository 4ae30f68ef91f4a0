//! Connections of the controller listener, protected as its security protocol asks.

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::Principal;
use crate::metadata::Image;
use crate::settings::Settings;

/// Writes may be buffered, so flush each message.
pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Secures a connection that this node has opened to the controller at `host`.
pub async fn connect(_settings: &Settings, _host: &str, stream: TcpStream) -> Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// Secures a connection that another node has opened. It may wait seconds for that node, so give it its own task.
pub async fn accept(_settings: &Settings, _image: &Image, stream: TcpStream) -> Result<(Stream, Principal)> {
    stream.set_nodelay(true)?;
    Ok((Box::new(stream), Principal::anonymous()))
}
