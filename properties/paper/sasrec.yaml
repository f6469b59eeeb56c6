# SASRec as first published (Kang and McAuley, ICDM 2018), on CARCA's layers.
# RecBole's SASRec is another model: it trains on every prefix, with a softmax over all items.
model: CARCA
architecture: sasrec
n_layers: 2
n_heads: 1
hidden_size: 50
inner_size: 50
dropout_prob: 0.5
attn_dropout_prob: 0.5
MAX_ITEM_LIST_LENGTH: 50
position_encoding: absolute
scoring: dot
use_attributes: false
time_context: order
shuffle_ties: false

# One negative for each of a user's latest targets; train_batch_size counts users.
train_targets: recent
loss_type: BCE
negative_sampling: unseen
n_negatives: 1
learner: adam
weight_decay: 0.0
learning_rate: 1.0e-3
train_batch_size: 128
epochs: 201

# Extensions of the default config are disabled. The last epoch may be the best, so there is no early stopping.
id_dropout_prob: 0.0
repeat_bonus: false
evidence: []
ema_decay: 0.0
enable_amp: false
eval_step: 20
stopping_step: 1000
