"""Varied logs with simulators, on which learners are judged by playing. Half are sealed, and kept for final scores."""
