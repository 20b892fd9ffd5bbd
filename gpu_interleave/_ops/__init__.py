"""The operations. Each module has an operation, its inverse, and the public functions of both."""
