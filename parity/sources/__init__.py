"""What can be a reference: the user's model, loaded and run as its own framework does."""
