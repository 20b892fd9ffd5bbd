"""Objects that belong to no array library, read as NumPy or CuPy arrays."""
