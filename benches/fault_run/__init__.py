"""The fault runs behind benches/faults."""
