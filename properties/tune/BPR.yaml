extends: tune/any
search_space:
  embedding_size: [32, 64, 128, 256]
  weight_decay: {low: 1.0e-7, high: 1.0e-3, log: true}
