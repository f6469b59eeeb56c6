# CI&T's DeskDrop data set, with the action of each past interaction as context.
dataset: deskdrop
context_fields: [action]
