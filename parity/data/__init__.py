"""The samples that a model is fed: the user's files and values, and generated ones."""
