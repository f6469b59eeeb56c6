# recbole-carca compare --config_files benchmarks/carca_ablations.yaml --data_path DIR
dataset: amazon-beauty
shuffle_ties: false
# The ensemble is disabled, because its features would compensate for an ablated component.
evidence: []
n_negatives: 1024
n_layers: 2
weight_decay: 0.01
baseline: CARCA
models:
  CARCA:
  no attributes: {model: CARCA, use_attributes: false}
  no context: {model: CARCA, time_context: order}
  past gaps only: {model: CARCA, time_context: past}
  dot product only: {model: CARCA, scoring: dot}
