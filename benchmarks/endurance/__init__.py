"""Bounded runs against a real daemon: python -m benchmarks.endurance {churn,kills,load}."""
