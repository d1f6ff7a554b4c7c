from data_prep.text import counted, one_line

__all__ = ["counted", "one_line"]
