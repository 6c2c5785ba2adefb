"""Validate, compare, time and gate exported vision models."""
