"""The kinds of software that a job can get, each with the choice of its packages."""
