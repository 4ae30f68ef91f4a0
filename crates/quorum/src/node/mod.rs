//! What every node does with the active controller: it registers, sends heartbeats and asks for changes.

pub(crate) mod consensus;
pub(crate) mod handle;
pub(crate) mod inbox;
pub(crate) mod lifecycle;
pub(crate) mod status;
