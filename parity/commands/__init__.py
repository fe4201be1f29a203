"""One file for each Make target or form of command line."""
