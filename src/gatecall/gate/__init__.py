"""Everything between a request for a call and its result. Nothing reaches a tool around it."""
