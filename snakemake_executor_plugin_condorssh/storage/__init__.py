"""Files that stay on the pool, behind `condorssh://`."""
