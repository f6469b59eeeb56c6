# recbole-carca compare --config_files benchmarks/temporal.yaml --data_path DIR --dataset NAME
extends: protocol/temporal
shuffle_ties: false
seeds: 3
max_train_minutes: 30
models:
  CARCA order: {model: CARCA, time_context: order}
  CARCA past: {model: CARCA, time_context: past}
  CARCA request: {model: CARCA, time_context: request}
  CARCA date: {model: CARCA, time_context: date}
  SASRec: {seeds: 1, train_batch_size: 256, MAX_ITEM_LIST_LENGTH: 20, stopping_step: 2}
  Pop: {seeds: 1}
  Recent: {seeds: 1}
