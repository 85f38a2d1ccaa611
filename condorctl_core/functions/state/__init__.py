"""Pickles a call, and what a fork would inherit from the script. on_node/script.py applies that."""
