"""The controller. It starts workers and has them measure cases, and never imports torch."""
