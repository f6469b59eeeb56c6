model: BPR
dataset: shop
seed: 2020
reproducibility: true
field_separator: "\t"
seq_separator: ' '
encoding: utf-8-sig
USER_ID_FIELD: user_id
ITEM_ID_FIELD: item_id
TIME_FIELD: timestamp
RATING_FIELD: rating
load_col: null
unload_col: null
seq_len: null
rm_dup_inter: null
val_interval: null
filter_inter_by_user_or_item: false
user_inter_num_interval: null
item_inter_num_interval: null
MAX_ITEM_LIST_LENGTH: 50
shuffle_ties: false
time_unit: s
time_context: request
context_fields: []
request_fields: []
number_encoding: binned
number_bins: 16
min_token_count: 2
epochs: 4
train_batch_size: 256
learner: adam
learning_rate: 0.02
weight_decay: 0.0
clip_grad_norm: null
train_neg_sample_args:
  distribution: uniform
  sample_num: 1
  alpha: 1.0
  dynamic: false
  candidate_num: 0
enable_amp: false
eval_step: 1
stopping_step: 10
max_train_minutes: null
eval_args:
  split:
    LS: valid_and_test
  order: TO
  group_by: user
  mode:
    valid: full
    test: full
eval_seed: 2020
exclude_seen: true
min_history: 1
metrics:
- Hit
- NDCG
- MRR
- Recall
- Precision
- GAUC
topk:
- 10
valid_metric: NDCG@10
tail_ratio: 0.1
eval_batch_size: 4096
metric_decimal_place: 4
embedding_size: 8
