"""A converter for each input format. Published item statistics, which leak held-out interactions, are not read."""
