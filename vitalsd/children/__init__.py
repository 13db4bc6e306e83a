"""Child processes with deadlines. Whatever may block on a driver for good runs in one."""
