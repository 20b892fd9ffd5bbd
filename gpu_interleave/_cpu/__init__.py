"""The CPU executor. It runs moves with NumPy, or with the `cpu` extra, in compiled vector loops."""
