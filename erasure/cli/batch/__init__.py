"""Run a workflow once for each row of a table."""
