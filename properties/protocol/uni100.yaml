# The target is ranked among 100 distinct negatives that the user has not interacted with, sampled uniformly.
eval_args:
  mode: uni100
