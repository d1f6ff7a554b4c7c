"""Implements `dpdt bench`, which compares our speed with that of the usual implementation."""
