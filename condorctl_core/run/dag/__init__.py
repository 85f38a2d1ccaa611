"""Hands tasks to DAGMan, which runs them without the laptop, and recognises them later."""
