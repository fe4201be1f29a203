"""How a run ends: the report's files, the terminal's text, the page, and a matrix's table."""
