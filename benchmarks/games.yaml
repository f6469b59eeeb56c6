# recbole-carca compare --config_files benchmarks/games.yaml --data_path DIR
extends: [dataset/amazon-games, protocol/uni100]
shuffle_ties: false  # as in the published figures
seeds: 3
models:
  CARCA:
  Pop: {seeds: 1}
