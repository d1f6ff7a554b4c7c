"""The steps of an experiment, as plain functions of data and settings. `dpdt.train` and the stages both call them."""
