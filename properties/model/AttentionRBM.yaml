# See docs/attention-rbm.md.
inner_size: 128
hidden_units: 8
history_attention: true
feature_attention: true
liked_rating: auto
rbm_training: contrast
cd_steps: 1
