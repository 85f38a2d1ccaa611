"""What the texts of a task name: files, scripts, modules and variables. That saves it tries."""
