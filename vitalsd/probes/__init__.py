"""Asks for probes and reads their verdicts. Only `child` imports the engine."""
