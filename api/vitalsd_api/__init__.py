"""The daemon over HTTP: JSON routes and Prometheus exposition. It only renders the node's state."""
