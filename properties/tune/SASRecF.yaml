extends: tune/SASRec
search_space:
  pooling_mode: [mean, sum, max]
