# SASRec++, the CARCA paper's baseline: the original SASRec with CARCA's embedding of attributes and context.
extends: paper/sasrec
use_attributes: true
feature_size: 250
time_context: date
calendar_only: true
number_encoding: continuous
min_token_count: 1
