# The best known configuration. paper/carca_* select the published one. See docs/carca.md.
architecture: default
n_layers: auto
n_negatives: auto
n_heads: 2
inner_size: 128
attn_dropout_prob: 0.1
feature_size: ~
calendar_only: false
causal: true
position_encoding: relative
residual: additive
scoring: cross_and_dot
cross_size: 32
cross_residual: true
weight_decay: 0.2
