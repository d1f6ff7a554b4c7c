"""Protocols, metrics, tables and the report."""
