"""What a text calls and imports, and which of it may be secret."""
