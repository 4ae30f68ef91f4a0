//! Kafka's record batch: a checked view, a builder and the four codecs.
