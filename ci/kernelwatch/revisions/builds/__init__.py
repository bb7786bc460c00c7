"""Projects that must be built: each revision in an environment of its own, over the user's."""
