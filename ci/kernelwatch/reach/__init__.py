"""What a change touched, set against what the cases reached."""
