"""Our own files on the laptop: folders, locks, the journal, and digests of what is sent."""
