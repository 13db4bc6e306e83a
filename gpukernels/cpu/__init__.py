"""The NumPy backend. It shares no arithmetic with the CUDA one, so it can judge a GPU."""
