"""Errors, file systems and process services for tinflow, usable on their own."""
