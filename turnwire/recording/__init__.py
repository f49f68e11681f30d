"""Making recordings and replaying them, for the kit, the inspector and `replay:`."""
