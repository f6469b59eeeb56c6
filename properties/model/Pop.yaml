# Nothing is trained.
train_neg_sample_args: ~
