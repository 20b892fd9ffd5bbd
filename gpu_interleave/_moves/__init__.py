"""Turning a call into *moves*: strided copies and weaves that an executor can run.

This layer works on integers alone. It knows no array library and no device.
"""
