"""Modules that a task puts between a backbone's layers."""
