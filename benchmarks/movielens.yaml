# recbole-carca compare --config_files benchmarks/movielens.yaml --data_path DIR --dataset NAME
shuffle_ties: false  # as in the published figures
seeds: 3
max_train_minutes: 30
models:
  CARCA:
  SASRec: {seeds: 1, train_batch_size: 256, MAX_ITEM_LIST_LENGTH: 20, stopping_step: 2}
