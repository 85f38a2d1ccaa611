"""Keeps earlier outputs from being lost: updated, pending or interrupted ones."""
