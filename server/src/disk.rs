//! The disk beneath the broker. The unit tests run it on a simulated one.

#[cfg(not(test))]
pub type Disk = spool_engine::UringDisk;
#[cfg(test)]
pub type Disk = spool_testkit::FakeDisk;

/// A segment, open for sending.
pub type SharedFile = <Disk as spool_engine::Disk>::Shared;
