//! The real engine over a fake disk, under a seeded scheduler with virtual time.

mod basics;
mod compaction;
mod damage;
mod doubts;
mod faults;
mod producers;
mod random;
mod readers;
mod rebuilding;
mod replication;
mod syncs;
mod transactions;
mod world;
