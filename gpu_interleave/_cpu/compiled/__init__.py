"""The compiled loops of the `cpu` extra. Only `compiler.py` loads llvmlite, and only on demand."""
