"""The access point: the login, the work folder with its store, and users' files there."""
