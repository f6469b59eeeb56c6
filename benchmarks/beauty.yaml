# recbole-carca compare --config_files benchmarks/beauty.yaml --data_path DIR
# RecBole's sequential models use a smaller train_batch_size than their default, to converge within max_train_minutes.
dataset: amazon-beauty
candidates: [uni100]
shuffle_ties: false  # as in the published figures
seeds: 3
max_train_minutes: 30
models:
  CARCA:
  CARCA past: {model: CARCA, time_context: past}
  CARCA ids only: {model: CARCA, use_attributes: false, time_context: order}
  CTA:
  AttentionRBM:
  SASRec: &slow {seeds: 1, train_batch_size: 256, MAX_ITEM_LIST_LENGTH: 20, stopping_step: 2}
  SASRecF: *slow
  GRU4Rec: *slow
  BERT4Rec: *slow
  BPR: {eval_step: 5, stopping_step: 2, learning_rate: 0.003}
  Pop: {seeds: 1}
  paper/carca_beauty: &paper {seeds: 1, eval_step: 20}
  paper/sasrec: *paper
  paper/sasrec_pp: *paper
