"""What `vitalsd status` asks the daemon, and how it lays the answers out."""
