"""Validation on a loader, as a training loop has one."""
