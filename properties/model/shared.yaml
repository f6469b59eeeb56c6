# Defaults of all native models. Each model's file overrides them.
hidden_size: 64
dropout_prob: 0.4
use_attributes: true
review_field: ~
review_size: 100
id_dropout_prob: 0.5
repeat_bonus: true
evidence: [popularity, neighbours, likeness, diffusion, repeats]

loss_type: sampled_softmax
n_negatives: 512
negative_sampling: uniform
train_neg_sample_args: ~
train_targets: all
id_penalty: 0.0

epochs: 40
train_batch_size: 1920
learner: adamw
learning_rate: 0.003
weight_decay: 0.01
adam_beta2: 0.98
adam_epsilon: 1.0e-8
ema_decay: 0.99
enable_amp: auto
eval_step: 4
stopping_step: 1
