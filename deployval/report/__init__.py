"""Runs and verdicts as people read them."""
