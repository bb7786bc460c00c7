"""From git revisions to checkouts that workers can import."""
