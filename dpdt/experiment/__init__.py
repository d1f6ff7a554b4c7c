"""An experiment's steps are plain functions of data and settings. `dpdt.train` and the stages both call them."""
