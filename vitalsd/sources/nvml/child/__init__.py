"""The one process that calls NVML: a thread for each GPU, so that one can block alone."""
