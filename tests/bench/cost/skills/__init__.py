"""The folder that the Python contenders serve."""
