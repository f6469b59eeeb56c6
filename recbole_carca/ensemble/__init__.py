"""Count-based and content-based features, combined linearly with a network's score. See docs/ensemble.md."""
