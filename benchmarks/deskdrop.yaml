# recbole-carca compare --config_files benchmarks/deskdrop.yaml --data_path DIR
# The data has no item attributes, which SASRecF needs.
dataset: deskdrop
shuffle_ties: false
seeds: 3
max_train_minutes: 30
models:
  CARCA:
  CTA:
  AttentionRBM:
  SASRec: &slow {seeds: 1, train_batch_size: 256, MAX_ITEM_LIST_LENGTH: 20, stopping_step: 2}
  GRU4Rec: *slow
  BERT4Rec: *slow
  BPR: {eval_step: 5, stopping_step: 2, learning_rate: 0.003}
  Pop: {seeds: 1}
  Recent: {seeds: 1}
