"""The Task protocol and a package per task."""
