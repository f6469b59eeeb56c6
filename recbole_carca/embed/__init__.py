"""Item embeddings from pretrained text and image models."""
