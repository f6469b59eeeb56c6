# Validation NDCG@10 0.0207, the best of 2 trials.
model: SASRecF
dataset: shop
learning_rate: 0.00163
train_batch_size: 2048
n_layers: 1
n_heads: 2
hidden_dropout_prob: 0.492
attn_dropout_prob: 0.148
pooling_mode: sum
MAX_ITEM_LIST_LENGTH: 4
epochs: 1
hidden_size: 8
inner_size: 8
