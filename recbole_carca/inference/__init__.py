"""Recommend, explain and re-evaluate with a saved run."""
