# recbole-carca compare --config_files benchmarks/cta_ablations.yaml --data_path DIR
dataset: deskdrop
shuffle_ties: false
# The ensemble is disabled, because its features would compensate for an ablated component.
evidence: []
n_negatives: 1024
baseline: CTA
models:
  CTA:
  with the action: {model: CTA, context_fields: [action]}
  flat attention: {model: CTA, flat_attention: true}
  global mixture: {model: CTA, kernel_mixture: global}
  local mixture: {model: CTA, kernel_mixture: local}
  constant kernel: {model: CTA, kernels: [constant]}
  1 exponential kernel: {model: CTA, kernels: [exponential]}
  5 logarithmic kernels: {model: CTA, kernels: [logarithmic, logarithmic, logarithmic, logarithmic, logarithmic]}
  5 linear kernels: {model: CTA, kernels: [linear, linear, linear, linear, linear]}
  window 4: {model: CTA, window_size: 4}
  window 16: {model: CTA, window_size: 16}
  untied embeddings: {model: CTA, tied_embeddings: false}
  no repeat bonus: {model: CTA, repeat_bonus: false}
  TOP1 loss: {model: CTA, loss_type: TOP1, negative_sampling: popularity, n_negatives: 100}
  BPR loss: {model: CTA, loss_type: BPR, negative_sampling: popularity, n_negatives: 100}
  NLL loss: {model: CTA, loss_type: NLL, negative_sampling: popularity, n_negatives: 100}
  published layers: {model: CTA, architecture: cta, use_positions: false, repeat_bonus: false}
  published layers with the constant kernel:
    {model: CTA, architecture: cta, use_positions: false, repeat_bonus: false, kernels: [constant]}
