"""Xids: reading them from a kernel log, and counting each fault once."""
