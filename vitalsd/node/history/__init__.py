"""What outlives the daemon, in SQLite. Losing it never stops the monitoring."""
