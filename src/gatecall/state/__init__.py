"""A run is the fold of its events. Nothing here does I/O."""
