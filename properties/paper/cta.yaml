# CTA as published (Wu, Cai and Wang, WWW 2020). Add protocol/by_user for the paper's evaluation.
# docs/cta.md lists the deviations.
model: CTA
architecture: cta
hidden_size: 500
inner_size: 2048
n_layers: 2
n_heads: 2
dropout_prob: 0.2
attn_dropout_prob: 0.2
window_size: 8
use_positions: false
kernels: [exponential, exponential, exponential, exponential, exponential]
use_attributes: false
shuffle_ties: false

train_targets: prefix
train_batch_size: 100
loss_type: TOP1
negative_sampling: popularity
n_negatives: 100
learner: adam
learning_rate: 1.0e-3
adam_beta2: 0.999
adam_epsilon: 1.0e-6
weight_decay: 0.0
epochs: 20
eval_step: 1
stopping_step: 3

# Extensions of the default config are disabled.
repeat_bonus: false
evidence: []
ema_decay: 0.0
enable_amp: false
