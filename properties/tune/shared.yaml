# The search space that all native models share.
search_space:
  learning_rate: {low: 1.0e-3, high: 1.0e-2, log: true}
  hidden_size: [32, 64, 128]
  dropout_prob: {low: 0.1, high: 0.6}
  id_dropout_prob: {low: 0.0, high: 0.8}
  weight_decay: {low: 1.0e-3, high: 0.3, log: true}
  negative_sampling: [uniform, popularity]
