# The best known configuration. paper/cta selects the published one. See docs/cta.md.
architecture: default
n_layers: 1
n_heads: 2
inner_size: 128
attn_dropout_prob: 0.1
window_size: 8
use_positions: true
flat_attention: false
kernels: [exponential, exponential, exponential, exponential, logarithmic]
kernel_mixture: context
rnn_size: 10
tied_embeddings: true
