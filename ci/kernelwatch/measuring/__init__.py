"""The controller: starts workers, and has them measure cases in waves. It never imports torch."""
