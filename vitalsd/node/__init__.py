"""One machine's settings, sampling loop and current state. No HTTP."""
