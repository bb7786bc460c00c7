"""The one record of what a case ran, opened and launched."""
