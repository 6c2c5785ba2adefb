"""Runs: what a validation leaves on disk, and all that judging it needs."""
