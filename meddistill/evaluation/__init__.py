"""Metrics, calibration, export and the report."""
