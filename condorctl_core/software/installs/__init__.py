"""Reads what is installed on the laptop, and how it differs from its installers' records."""
