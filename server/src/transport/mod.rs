//! Frames over a socket, with or without TLS, for connections from clients and to other brokers alike.

mod address;
mod frame_reader;
mod progress;
mod socket;

pub use self::address::{bind_address, resolve_own_address};
pub use self::frame_reader::{Announced, FrameReader};
pub use self::progress::LOOK_INTERVAL;
pub use self::socket::{Piece, Socket, memory_of};
