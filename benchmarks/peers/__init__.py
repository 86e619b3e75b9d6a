"""Runs each peer, in the peers' own environment."""
