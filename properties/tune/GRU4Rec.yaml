extends: tune/any
search_space:
  embedding_size: [32, 64, 128]
  hidden_size: [64, 128, 256]
  dropout_prob: {low: 0.0, high: 0.6}
