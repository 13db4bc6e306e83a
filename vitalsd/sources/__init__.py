"""Where the evidence comes from. Each source turns what it reads into frozen values."""
