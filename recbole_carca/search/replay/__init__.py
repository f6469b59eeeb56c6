"""Offline evaluation of search methods on recorded ratings."""
