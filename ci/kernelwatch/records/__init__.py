"""The one type of a stored result, and the one grammar of units."""
