"""What reads a backbone's hidden states."""
