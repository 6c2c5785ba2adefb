"""Output layouts. Every Head defined in a module here can be named in a YAML recipe."""
