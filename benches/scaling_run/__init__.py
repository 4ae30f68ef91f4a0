"""Measures a broker at a usual size and at ten times that."""
