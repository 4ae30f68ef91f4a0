//! An open-loop load generator and capacity planner for Kafka-protocol brokers.
