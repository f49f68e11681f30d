"""What each model and vendor takes."""
