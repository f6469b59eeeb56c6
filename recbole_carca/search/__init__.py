"""Per-user preference models, interactive search, and its offline replay on recorded ratings.

Shapes: U users, L rated items, P candidate items, K any number of items, N catalog items, T tags,
V visible units, H hidden units, G binary features (the visible units that candidate generation samples).
"""
