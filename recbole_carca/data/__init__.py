"""Load, filter, split, encode and batch interactions."""
