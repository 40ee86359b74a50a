"""A run with a `teacher`: that model's answers, the lessons that are made of them, and what the student gains."""
