"""The adapter for torch. Start reading at `adapter.py`, which decides how each call runs."""
