"""Probes that rerun a model to say why it lost accuracy."""
