"""The formats of pictures and volumes."""
