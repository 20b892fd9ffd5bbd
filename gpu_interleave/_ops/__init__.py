"""The operations. A module holds one, its inverse, and the public functions of both."""
