"""The networks as RecBole models, the count baselines, and adapters for RecBole's own models."""
