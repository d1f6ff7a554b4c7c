"""Finds the episodes that disagree with the rest, and decides with the user which of them are left out."""
