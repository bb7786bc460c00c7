"""The history as a static site: its document, its data files and the page that shows them."""
