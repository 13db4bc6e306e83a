"""One module for each group of routes, with the models of its answers."""
