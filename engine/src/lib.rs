//! One core's storage: journal, segments, indexes, tail cache and recovery.
