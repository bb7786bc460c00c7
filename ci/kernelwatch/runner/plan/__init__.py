"""From revisions to the plans of their cases."""
