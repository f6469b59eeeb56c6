"""Tables and pages. Names from users' data stay text in each of them."""
