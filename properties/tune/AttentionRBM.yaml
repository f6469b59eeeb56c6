extends: tune/shared
search_space:
  hidden_units: [8, 16, 32]
