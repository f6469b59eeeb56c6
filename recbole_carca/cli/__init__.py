"""The `recbole-carca` command, with a module for each subcommand: parse, call, print."""
