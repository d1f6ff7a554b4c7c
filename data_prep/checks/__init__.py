"""Faults that people's recordings have. Each file finds one, and some also mend it."""
