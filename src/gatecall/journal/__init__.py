"""Where events go once they are recorded."""
