"""Tables of results, in CSV or JSON: their cells, the role of each column, and their cases."""
