"""Items and wording that the commands use too. Nothing here imports FastAPI."""
