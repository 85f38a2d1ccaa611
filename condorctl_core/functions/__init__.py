"""Python functions as tasks. docs/functions.md describes them for users."""
