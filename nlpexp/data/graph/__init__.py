"""A knowledge graph: its files, its tables, neighbour ranking, and linking its names in text."""
