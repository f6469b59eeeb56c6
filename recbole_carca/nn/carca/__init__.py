"""Layers specific to CARCA."""
