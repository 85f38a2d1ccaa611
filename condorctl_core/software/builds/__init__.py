"""What every build uses: its target, its tree of files, the pieces of that, and the cache."""
