# The base of the CARCA paper's four configs: SASRec's training, with CARCA's embedding, blocks and scorer.
# Use paper/carca_beauty, carca_games, carca_men or carca_fashion.
extends: paper/sasrec_pp
architecture: carca
n_layers: 3
causal: false
position_encoding: off
residual: multiplicative
scoring: cross
