"""Built-in tasks. Each folder uses only the public API, as a task of your own would."""
