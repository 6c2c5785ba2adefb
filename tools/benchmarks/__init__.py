"""deployval beside its peers and beside the bare engine. Run `make benchmark`."""
