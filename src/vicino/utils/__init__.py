"""Helpers that know nothing about neighbors: every other package may import them."""
