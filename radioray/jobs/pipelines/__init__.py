"""What generate, train, tune and evaluate do for each kind of recipe."""
