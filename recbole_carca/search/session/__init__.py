"""One user's interactive search: its state, its log file and its terminal interface."""
