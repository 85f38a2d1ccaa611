"""Reads what a forked process would inherit from the script. on_node/script.py applies it."""
