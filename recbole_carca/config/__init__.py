"""Typed, immutable configs, and how they are loaded from property files and overrides."""
