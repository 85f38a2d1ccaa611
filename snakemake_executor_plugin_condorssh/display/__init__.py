"""What the user sees of a run: progress, what jobs print, and their failures."""
