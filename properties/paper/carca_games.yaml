# CARCA as published (Rashed et al., RecSys 2022), with its hyperparameters for Games.
# Add protocol/uni100 for the paper's evaluation. docs/carca.md lists the deviations.
extends: paper/carca
MAX_ITEM_LIST_LENGTH: 50
hidden_size: 90
inner_size: 90
feature_size: 450
n_heads: 3
dropout_prob: 0.5
attn_dropout_prob: 0.5
cross_residual: true
id_penalty: 0.0
learning_rate: 1.0e-4
train_batch_size: 128
epochs: 801
