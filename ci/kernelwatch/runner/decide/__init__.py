"""Pure functions from a plan and its evidence to the next step, and to the conclusion."""
