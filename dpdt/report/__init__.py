"""Tables, plots, verdicts and the page."""
