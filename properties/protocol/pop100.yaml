# The target is ranked among 100 distinct negatives that the user has not interacted with, sampled by training popularity.
eval_args:
  mode: pop100
