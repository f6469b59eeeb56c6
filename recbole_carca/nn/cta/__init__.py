"""Layers specific to CTA."""
