"""The frozen values that the layers exchange."""
