"""Layers specific to AttentionRBM."""
