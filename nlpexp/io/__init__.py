"""All writing and deleting of files, and the process's environment variables."""
