//! Consumer groups and committed offsets.

mod classic;
mod consumer;
mod coordinator;
mod group;
mod offsets;
mod record;
#[cfg(test)]
mod tests;
mod turn;
