"""Where events go once they are recorded: to the caller, to traces, and to a database."""
