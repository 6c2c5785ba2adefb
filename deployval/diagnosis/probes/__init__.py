"""One module for each probe. Each defines PROBE, and is found without being listed."""
