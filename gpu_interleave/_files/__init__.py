"""Operations on arrays in files and streams. Start reading at `command.py`."""
