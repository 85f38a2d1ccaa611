"""Jobs that outlive the process that submitted them: the core's side of the command line."""
