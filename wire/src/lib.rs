//! Kafka frames, bounded decoding and a small client connection.
