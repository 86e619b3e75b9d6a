"""The mismatch of two data objects."""
