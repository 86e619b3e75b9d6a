"""Registration, atlases and statistics, written once for every space."""
