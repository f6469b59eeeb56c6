"""Helpers that need neither torch nor RecBole."""
