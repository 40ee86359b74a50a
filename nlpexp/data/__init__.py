"""From files to typed records, and the cache of encoded examples."""
