"""Tests, and the harness that runs the CUDA path with no GPU."""
