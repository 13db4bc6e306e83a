"""Items that commands print too, with no daemon. Nothing here imports FastAPI."""
