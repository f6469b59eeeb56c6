# Defaults of `recbole-carca search`. docs/search.md explains each key.
dataset: ml-100k
data_path: ~
checkpoint_dir: saved
state: INFO
seed: 2020

field_separator: "\t"
seq_separator: " "
encoding: utf-8-sig
USER_ID_FIELD: user_id
ITEM_ID_FIELD: item_id
TIME_FIELD: timestamp
RATING_FIELD: rating
load_col: ~
unload_col: ~
seq_len: ~
title_field: auto
review_field: ~
review_size: 100
max_tags: 64
rating_scale: ~               # the minimum and maximum training rating
liked_rating: auto            # 75% of the rating range
filter_outliers: true         # ratings outside the scale, bots, and missing users

hidden_size: 32
learning_rate: 0.05
epochs: 10
update_epochs: 3
refit_error: 0.375            # as a fraction of the scale: 1.5 stars of 1 to 5
max_ratings: 512
prior_examples: 24
rating_map: line

method: AttentionRBM
topk: 10
population: 100

methods: []                   # all that apply to the protocol
item_mean_shrinkage: 40
min_history: 100
train_share: 0.7
generations: 10
runs: 1
inner_split: false
