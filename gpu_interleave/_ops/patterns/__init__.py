"""The parts of `rearrange` and `repack`, which are one operation (`operation.py`)."""
