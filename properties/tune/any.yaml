# The fallback for a model without a search space file. See docs/compare.md.
search_space:
  learning_rate: {low: 1.0e-4, high: 1.0e-2, log: true}
  train_batch_size: [256, 512, 1024, 2048]
