//! A cluster in one thread, on a seeded clock, network and disks.
//!
//! The decisions are the broker's own: `controller`, `metadata`, and the `Leader` and reconciliation of `replication`.
//! What carries them out is modelled: `replica` stands for a partition on its shard with its fetcher, `node` for a
//! broker's process, `quorum` for Raft, and `log` for the engine. `ledger` checks the promises after every step.
//!
//! `chaos` runs seeds, and `stories` sets up one known hazard at a time. Another kind of actor needs an `Address`, its
//! `Message`s and a line in `World::step`. Or it sends parcels from outside, as in the simulation of transactions.

mod chaos;
mod ledger;
mod log;
mod network;
mod node;
mod producer;
mod quorum;
mod replica;
mod stories;
mod world;
