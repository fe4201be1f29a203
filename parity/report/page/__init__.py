"""The parts of the HTML page. report/html.py puts them together."""
