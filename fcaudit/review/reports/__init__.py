"""Reports of rejected calls: their periods, their content, and getting them to people."""
