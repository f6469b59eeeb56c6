extends: tune/shared
search_space:
  n_layers: {low: 1, high: 2}
  window_size: [4, 8, 16]
