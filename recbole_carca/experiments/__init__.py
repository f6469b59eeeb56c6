"""Many runs on one data set: model comparison and hyperparameter tuning."""
