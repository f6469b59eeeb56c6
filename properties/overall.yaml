# Defaults for every model, over RecBole's own. docs/settings.md explains each key.
model: CARCA
dataset: ml-100k
data_path: ~                  # dataset/, dataset_atomic/, then the bundled data sets

encoding: utf-8-sig
load_col: ~                   # every .item column is an attribute
filter_inter_by_user_or_item: false
user_inter_num_interval: ~
item_inter_num_interval: ~

filter_outliers: auto
shuffle_ties: auto
time_unit: auto
time_context: request
context_fields: []
request_fields: []
number_encoding: binned
number_bins: 16
min_token_count: 2

max_train_minutes: ~

repeatable: true
metrics: [Hit, NDCG, MRR, Recall, Precision, GAUC]
topk: [10]
valid_metric: NDCG@10
tail_ratio: 0.1
eval_seed: 2020
