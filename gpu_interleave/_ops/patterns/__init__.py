"""The operation behind `rearrange` and `repack`. Start reading at `operation.py`."""
