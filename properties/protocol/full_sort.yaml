# Leave-one-out; the target is ranked among all items.
eval_args:
  split: {LS: valid_and_test}
  order: TO
  mode: full
exclude_seen: auto
min_history: 1
