"""One ranking path for every model."""
