"""torch tensors. `adapter.py` decides which way a call takes."""
