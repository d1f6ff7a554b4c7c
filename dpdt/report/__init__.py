"""This package makes the tables, the plots, the verdict and the HTML page."""
