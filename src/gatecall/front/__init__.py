"""The library's front ends: thin callers of the one loop and the one gate."""
