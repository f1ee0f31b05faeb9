"""Models turn a conversation into a reply. They never run a tool."""
