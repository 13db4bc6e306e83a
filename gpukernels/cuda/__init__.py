"""The CUDA backend. Every module here but `loading` imports CuPy."""
