"""The stored format of a run: its directory, saved model, checkpoint and migrations."""
