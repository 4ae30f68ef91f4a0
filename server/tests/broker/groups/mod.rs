//! Consumer groups on one broker.

mod membership;
mod offsets;
