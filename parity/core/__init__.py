"""Settings, caches, child processes, tensors on disk and records: what every other folder builds on."""
