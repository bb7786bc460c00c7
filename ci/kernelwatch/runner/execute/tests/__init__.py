"""Choosing cases among the calls that ordinary tests make."""
