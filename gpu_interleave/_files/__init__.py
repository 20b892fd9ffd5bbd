"""Operations on arrays that lie in files or come down streams. `job.py` is the way in."""
