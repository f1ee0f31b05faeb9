"""Tools: what the model is told, which arguments are valid, and what a call does to the world."""
