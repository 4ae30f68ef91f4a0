//! TCP sockets. Data moves by plain system calls, and only the wait for readiness uses the ring.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{AsyncRead, AsyncWrite};

use crate::cause;

pub struct TcpListener(glommio::net::TcpListener);

impl TcpListener {
    pub fn new(listener: std::net::TcpListener) -> Self {
        // SAFETY: the descriptor is a listening socket, whose only owner has just given it up.
        Self(unsafe { glommio::net::TcpListener::from_raw_fd(listener.into_raw_fd()) })
    }

    /// The connection may go to another thread. Give this a task of its own and no timeout: while it waits, glommio
    /// keeps a waker for each poll.
    pub async fn accept(&self) -> io::Result<std::net::TcpStream> {
        let stream = self.0.accept().await.map_err(cause)?;
        // SAFETY: the descriptor is a connected socket, whose only owner has just given it up.
        Ok(unsafe { std::net::TcpStream::from_raw_fd(stream.into_raw_fd()) })
    }
}

pub struct TcpStream(glommio::net::TcpStream);

impl TcpStream {
    /// The socket becomes non-blocking, and sends without delay.
    pub fn new(stream: std::net::TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        // SAFETY: the descriptor is a connected socket, whose only owner has just given it up.
        Ok(Self(unsafe { glommio::net::TcpStream::from_raw_fd(stream.into_raw_fd()) }))
    }

    pub async fn connect(address: SocketAddr, timeout: Duration) -> io::Result<Self> {
        let stream = glommio::net::TcpStream::connect_timeout(address, timeout).await.map_err(cause)?;
        // SAFETY: the descriptor is a connected socket, whose only owner has just given it up.
        Self::new(unsafe { std::net::TcpStream::from_raw_fd(stream.into_raw_fd()) })
    }

    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }

    pub fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }
}

impl AsFd for TcpStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream owns the descriptor, and closes it only when it is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) }
    }
}
