"""How a model is fed and how its outputs are read."""
