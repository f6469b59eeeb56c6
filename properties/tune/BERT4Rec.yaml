extends: tune/SASRec
search_space:
  mask_ratio: {low: 0.1, high: 0.6}
