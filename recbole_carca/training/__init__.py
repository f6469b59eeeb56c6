"""Trainers, and the pipeline from a config to a finished run."""
