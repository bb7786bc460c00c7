"""What can be measured, with one folder for each kind of benchmark."""
