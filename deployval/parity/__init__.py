"""Judging stored runs: differences, their uncertainty, and rules."""
