extends: tune/any
search_space:
  hidden_size: [32, 64, 128]
  n_layers: {low: 1, high: 3}
  n_heads: [1, 2, 4]
  hidden_dropout_prob: {low: 0.1, high: 0.6}
  attn_dropout_prob: {low: 0.1, high: 0.6}
