# CARCA as published (Rashed et al., RecSys 2022), with its hyperparameters for Fashion.
# Add protocol/uni100 for the paper's evaluation. docs/carca.md lists the deviations.
extends: paper/carca
MAX_ITEM_LIST_LENGTH: 35
hidden_size: 390
inner_size: 390
feature_size: 1950
n_heads: 3
dropout_prob: 0.3
attn_dropout_prob: 0.3
cross_residual: false
id_penalty: 1.0e-4
learning_rate: 1.0e-5
train_batch_size: 100
epochs: 801
