"""`--check`: a result, compared bit for bit with the *dumps* that a device wrote."""
