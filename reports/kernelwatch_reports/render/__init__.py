"""Pure functions from a comparison to Markdown, HTML and the terminal."""
