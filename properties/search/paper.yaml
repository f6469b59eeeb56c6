# The reconstruction's longer training, and the paper's map from fitness to ratings.
epochs: 50
update_epochs: 10
rating_map: range
