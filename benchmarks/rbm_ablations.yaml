# recbole-carca compare --config_files benchmarks/rbm_ablations.yaml --data_path DIR
dataset: amazon-beauty
shuffle_ties: false
# The ensemble is disabled, because its features would compensate for an ablated component.
evidence: []
n_negatives: 1024
baseline: AttentionRBM
models:
  AttentionRBM:
  no attention over the history: {model: AttentionRBM, history_attention: false}
  no attention over features: {model: AttentionRBM, feature_attention: false}
  no hidden units: {model: AttentionRBM, hidden_units: 0}
  contrastive divergence: {model: AttentionRBM, rbm_training: cd}
