"""The two ways to run a call: on raw addresses, or by the array library's own operations."""
