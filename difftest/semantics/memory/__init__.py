"""Loads, stores and atomics: how each family forms its addresses, and what all of them do there."""
