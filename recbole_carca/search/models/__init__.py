"""Surrogate models of a user's preferences."""
