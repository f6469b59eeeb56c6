# The CTA paper's protocol: users are split 80/10/10, and every interaction of a held-out user
# with a history of at least five is an evaluation sample, ranked among all items, seen items included.
eval_args:
  split: {US: [0.8, 0.1, 0.1]}
  mode: full
min_history: 5
exclude_seen: false
metrics: [Recall, MRR]
topk: [5]
valid_metric: Recall@5
