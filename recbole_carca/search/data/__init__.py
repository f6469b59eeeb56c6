"""The catalog, the ratings, and the features computed from training ratings."""
