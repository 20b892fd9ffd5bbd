"""An adapter for each array library. `recognition.py` says what one is, and finds it."""
