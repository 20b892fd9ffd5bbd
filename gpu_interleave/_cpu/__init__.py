"""The CPU executor: NumPy, or compiled vector loops with the `cpu` extra."""
