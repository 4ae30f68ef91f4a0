//! Frames over a socket, with or without TLS, for connections from clients and to other brokers alike.

mod address;
mod inbox;
mod progress;
mod socket;

pub use self::address::{bind_address, resolve_own_address};
pub use self::inbox::{Announced, Inbox};
pub use self::progress::LOOK_INTERVAL;
pub use self::socket::{Piece, Socket, memory_of};
