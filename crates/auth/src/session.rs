//! One TLS connection over a socket that the caller owns. After `WouldBlock`, any call can be repeated.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};

use bytes::{Buf, BufMut, BytesMut};
use rustls::Connection;

/// The largest record, with its overhead. rustls by itself would ask the kernel for 4 KiB at a time.
const MIN_READ_BYTES: usize = 17 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
/// What [`TlsSession::write`] encrypts at once. It stays in the processor's cache until the kernel takes it.
const WRITE_BYTES: usize = 128 << 10;

thread_local! {
    /// Shared by the thread's connections, so that an idle one holds little memory.
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_READ_BYTES]);
}

/// A failure of TLS itself has the kind `InvalidData`.
#[derive(Debug)]
pub struct TlsSession {
    connection: Box<Connection>,
    /// Decrypted bytes that the reader had no room for.
    surplus: super::Secret<BytesMut>,
    ended: bool,
}

impl TlsSession {
    pub fn new(connection: impl Into<Connection>) -> Self {
        let mut connection = Box::new(connection.into());
        connection.set_buffer_limit(None);
        Self { connection, surplus: Default::default(), ended: false }
    }

    pub fn handshake(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        loop {
            self.flush(socket)?;
            if !self.connection.is_handshaking() {
                return Ok(());
            } else if self.ended {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Err(error) = self.receive(socket, &mut &mut [0_u8; 0][..]) {
                // An alert tells the peer what was wrong.
                let _ = self.flush(socket);
                return Err(error);
            }
        }
    }

    /// The certificate that the peer has proved to be its own, in DER.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.connection.peer_certificates()?.first()?)
    }

    /// Adds plaintext to `out`, which must have room, and returns its size. Zero means that the peer has finished.
    pub fn read(&mut self, socket: &mut impl Read, out: &mut impl BufMut) -> io::Result<usize> {
        let (surplus, room) = (&mut self.surplus.0, out.remaining_mut());
        if !surplus.is_empty() {
            out.put((&mut *surplus).take(room));
            if surplus.is_empty() {
                *surplus = BytesMut::new();
            }
        }
        while out.remaining_mut() == room && !self.ended {
            self.receive(socket, out)?;
        }
        Ok(room - out.remaining_mut())
    }

    /// Sends what is still waiting, and then takes some of `bytes`, which go out with the next call or a flush.
    pub fn write(&mut self, socket: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
        self.flush(socket)?;
        self.encrypt(&[IoSlice::new(&bytes[..bytes.len().min(WRITE_BYTES)])])
    }

    /// Takes all of `parts`, to go out with the next flush.
    pub fn encrypt(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.connection.writer().write_vectored(parts)
    }

    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(socket)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }

    /// Reads from the socket once, and decrypts every record that is then whole.
    fn receive(&mut self, socket: &mut impl Read, out: &mut impl BufMut) -> io::Result<()> {
        CIPHERTEXT.with_borrow_mut(|buffer| {
            let count = socket.read(&mut buffer[..out.remaining_mut().clamp(MIN_READ_BYTES, MAX_READ_BYTES)])?;
            // Kafka's frames carry their lengths, so a close without `close_notify` cannot truncate one unnoticed.
            self.ended = count == 0;
            let mut ciphertext = &buffer[..count];
            while !ciphertext.is_empty() && !self.ended {
                self.connection.read_tls(&mut ciphertext)?;
                let state = self.connection.process_new_packets();
                let state = state.map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
                self.ended = state.peer_has_closed();
                let (mut reader, mut left) = (self.connection.reader(), state.plaintext_bytes_to_read());
                while left > 0 {
                    let plain = reader.fill_buf()?;
                    let (count, (fitting, rest)) = (plain.len(), plain.split_at(plain.len().min(out.remaining_mut())));
                    out.put_slice(fitting);
                    self.surplus.0.extend_from_slice(rest);
                    reader.consume(count);
                    left -= count;
                }
            }
            Ok(())
        })
    }
}
