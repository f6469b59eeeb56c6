extends: tune/shared
search_space:
  n_layers: {low: 1, high: 3}
  n_heads: [1, 2, 4]
