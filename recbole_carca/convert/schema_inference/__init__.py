"""Inference of column roles, column types and timestamp formats."""
