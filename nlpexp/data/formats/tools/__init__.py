"""The files of annotation tools and toolkits, a module for each."""
