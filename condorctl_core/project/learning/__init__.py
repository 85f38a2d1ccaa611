"""What earlier tries have shown that a task needs, and why it cannot have some of that."""
