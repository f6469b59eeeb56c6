# A global temporal split: one timestamp ends training and a later one validation, so no future interaction leaks.
# Every later interaction with a history is an evaluation sample.
# Two dates may replace the fractions: {TS: [2014-03-01, 2014-06-01]}.
eval_args:
  split: {TS: [0.8, 0.1, 0.1]}
