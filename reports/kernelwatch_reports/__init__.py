"""What a report holds (typed documents) and how it looks (pure renderers over them)."""
