# The SASRec paper's Games data set has positions, and no timestamps.
dataset: amazon-games
TIME_FIELD: position
